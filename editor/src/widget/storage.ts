import { base } from "./settings";

/** A value that the browser keeps for this channel. Where storage is forbidden, it lasts as long as the page. */
export class Stored {
  readonly key: string;
  private inMemory: string | null = null;

  constructor(
    name: string,
    private readonly place: "localStorage" | "sessionStorage" = "localStorage",
  ) {
    this.key = `headrace ${name} ${base}`;
  }

  get(): string | null {
    try {
      return window[this.place].getItem(this.key) ?? this.inMemory;
    } catch {
      return this.inMemory;
    }
  }

  set(value: string | null) {
    this.inMemory = null;
    try {
      if (value === null) window[this.place].removeItem(this.key);
      else window[this.place].setItem(this.key, value);
    } catch {
      this.inMemory = value;
    }
  }
}
