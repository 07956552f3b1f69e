import { Conversation } from "./conversation";
import { Drafts } from "./drafts";
import { type Call, refusalOf, report } from "./protocol";
import { base, settings } from "./settings";
import { Stored } from "./storage";

type Token = string | null | undefined;
/** A token, or a function that gets a fresh one. It returns nothing once the customer has signed out. */
export type TokenSource = Token | (() => Token | Promise<Token>);

const RETRY_SECONDS = 15;
const needsToken = ["jwt", "bearer"].includes(settings.authentication);
const needsSecret = settings.authentication !== "jwt";

/** Knows who the customer is, and holds their conversation. Without a customer there is none. */
export class Session {
  conversation?: Conversation;
  onChange = () => {};
  private source: TokenSource;
  private token: Token;
  private readonly storedSecret = new Stored("visitor");
  private secret = this.storedSecret.get();

  constructor() {
    this.startOver();
    // A hidden tab holds no stream, because a browser opens only six connections to one server.
    document.addEventListener("visibilitychange", () => this.connect());
    addEventListener("online", () => {
      this.connect();
      this.conversation?.outgoing.retry();
    });
    addEventListener("storage", () => this.adoptSecret(this.storedSecret.get()));
    addEventListener("beforeunload", (event) => {
      if (this.conversation?.outgoing.hasFiles) event.preventDefault();
    });
  }

  signIn(source: TokenSource) {
    if (typeof source === "function" && source !== this.source) this.adoptToken(null);
    this.source = source;
    if (typeof source !== "function") return this.adoptToken(source);
    this.refresh().catch((error) => {
      console.warn("Headrace chat: the token could not be fetched.", error);
      this.signInLater();
    });
  }

  signOut() {
    this.source = this.token = null;
    Drafts.clear();
    this.forgetSecret();
  }

  /** The site's function may give a better token next time. */
  private signInLater() {
    const source = this.source;
    if (typeof source !== "function") return;
    setTimeout(() => source === this.source && this.signIn(source), RETRY_SECONDS * 1000);
  }

  private startOver() {
    this.conversation?.end();
    const isEmpty = needsSecret && !this.secret;
    const onChange = () => this.onChange();
    this.conversation =
      needsToken && !this.token
        ? undefined
        : new Conversation(this.call, new Drafts(subjectOf(this.token) ?? ""), isEmpty, onChange);
    this.connect();
    this.onChange();
  }

  /** Someone who has never written has nothing to wait for, and costs the server nothing. */
  private connect() {
    if (document.hidden || (needsSecret && !this.secret)) this.conversation?.disconnect();
    else this.conversation?.connect();
  }

  private async refresh() {
    const source = this.source;
    const token = typeof source === "function" ? await source() : source;
    if (source === this.source) this.adoptToken(token);
  }

  private adoptToken(token: Token) {
    const isSameCustomer = subjectOf(token) === subjectOf(this.token);
    this.token = token;
    if (!isSameCustomer) this.startOver();
  }

  private adoptSecret(secret: string | null) {
    const earlier = this.secret;
    this.secret = secret;
    if (!needsSecret || secret === earlier) return;
    if (!earlier) return this.connect();
    Drafts.clear();
    this.startOver();
  }

  private readonly call: Call = async (path, init) => {
    const conversation = this.conversation;
    const request = (path: string, init: RequestInit) => {
      // What one customer wrote must never be sent as the next.
      if (conversation !== this.conversation) throw new Error("The customer has changed.");
      return fetch(base + path, { ...init, headers: this.headers() });
    };
    const authenticated = async (path: string, init: RequestInit) => {
      for (let isRetry = false; ; isRetry = true) {
        const response = await request(path, init);
        if (response.ok) return response;
        const refusal = await refusalOf(response);
        if (refusal.status !== 401 || conversation !== this.conversation) throw refusal;
        // The server does not know the secret, as after its data was deleted.
        if (refusal.code === "unknown_visitor") this.forgetSecret();
        else if (!needsToken) throw refusal;
        else if (!isRetry) await this.refresh();
        else {
          report(refusal);
          this.adoptToken(null);
          this.signInLater();
        }
      }
    };
    if (needsSecret && !this.secret) {
      const { secret } = await (
        await authenticated("visitors", { method: "POST", signal: init.signal })
      ).json();
      // Another tab may have been quicker.
      this.storedSecret.set(this.storedSecret.get() ?? secret);
      this.adoptSecret(this.storedSecret.get());
    }
    return authenticated(path, init);
  };

  private forgetSecret() {
    this.secret = null;
    this.storedSecret.set(null);
    this.startOver();
  }

  private headers() {
    const headers = new Headers();
    if (this.token) headers.set("authorization", `Bearer ${this.token}`);
    if (needsSecret && this.secret) headers.set("headrace-visitor", this.secret);
    return headers;
  }
}

/** It only tells customers apart, and the server checks the token. One that is no JWT names nobody. */
function subjectOf(token: Token) {
  if (!token) return null;
  try {
    const payload = (token.split(".")[1] ?? "").replaceAll("-", "+").replaceAll("_", "/");
    return String(JSON.parse(atob(payload)).sub);
  } catch {
    return "";
  }
}
