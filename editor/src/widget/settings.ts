type Label =
  | "open"
  | "close"
  | "message"
  | "send"
  | "attach"
  | "remove"
  | "you"
  | "agent"
  | "staff"
  | "typing"
  | "unread"
  | "sources"
  | "page"
  | "file"
  | "earlier"
  | "sending"
  | "failed"
  | "retry"
  | "offline"
  | "signIn"
  | "tooLarge"
  | "unavailable";

/** The server defines this around the script. See web_chat/page.py. */
declare const SETTINGS: {
  title: string;
  greeting: string;
  color: string;
  theme: "auto" | "light" | "dark";
  position: "left" | "right";
  language: string;
  labels: Record<Label, string>;
  uploads: boolean;
  authentication: "none" | "jwt" | "bearer" | "basic" | "header";
  limits: { characters: number; files: number; bytes: number };
};

const script = document.currentScript as HTMLScriptElement;

export const settings = SETTINGS;
export const { labels } = settings;
/** The channel's address, ending in a slash. It comes from the script's own, so any prefix works. */
export const base = new URL(".", script.src).href;
export const isPage = script.dataset.layout === "page";
