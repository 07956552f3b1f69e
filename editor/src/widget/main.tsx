/** @jsxImportSource preact */
import { render } from "preact";
import { Session, type TokenSource } from "./session";
import { isPage, settings } from "./settings";
import { Stored } from "./storage";
import { ChatPage, Popup } from "./Widget";
import css from "./widget.css?inline";

const RIGHT_TO_LEFT = /^(ar|ckb|dv|fa|he|ps|sd|ug|ur|yi)\b/i;

const session = new Session();
const storedOpen = new Stored("open", "sessionStorage");
const host = document.createElement("headrace-chat");
const shadow = host.attachShadow({ mode: "open" });
const root = Object.assign(document.createElement("div"), {
  className: `root at-${settings.position}`,
  lang: settings.language,
  dir: RIGHT_TO_LEFT.test(settings.language) ? "rtl" : "ltr",
});
let isDrawDue = false;

function draw() {
  isDrawDue = false;
  const { conversation } = session;
  const popup = <Popup conversation={conversation} isOpen={!!storedOpen.get()} setOpen={setOpen} />;
  if (host.isConnected) render(isPage ? <ChatPage conversation={conversation} /> : popup, root);
}

function setOpen(isOpen: boolean) {
  const hadFocus = shadow.activeElement;
  storedOpen.set(isOpen ? "yes" : null);
  draw();
  if (isOpen) focus("textarea, .header button");
  else if (hadFocus) focus(".launcher");
}

function focus(selector: string) {
  [...root.querySelectorAll<HTMLElement>(selector)].at(-1)?.focus();
}

/** Black or white, whichever has more contrast by the formula of WCAG. */
function textColorOn(color: string) {
  const hex = color.length === 4 ? color.replace(/\w/g, "$&$&") : color;
  const light = [0.2126, 0.7152, 0.0722].reduce((sum, weight, index) => {
    const part = Number.parseInt(hex.slice(1 + 2 * index, 3 + 2 * index), 16) / 255;
    return sum + weight * (part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4);
  }, 0);
  return light > 0.179 ? "#000" : "#fff";
}

/** A phone's keyboard covers the page without resizing it. */
function fitToKeyboard() {
  const view = visualViewport?.scale === 1 ? visualViewport : null;
  root.style.setProperty("--height", view ? `${view.height}px` : "");
  root.style.setProperty("--top", view ? `${view.offsetTop}px` : "");
}

function followTheme() {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  const apply = () =>
    root.classList.toggle("dark", settings.theme === "auto" ? dark.matches : settings.theme === "dark");
  dark.onchange = apply;
  apply();
}

function mount() {
  // A content security policy allows a constructed sheet, where it would refuse a <style> element.
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(css);
  shadow.adoptedStyleSheets = [sheet];
  root.style.setProperty("--accent", settings.color);
  root.style.setProperty("--on-accent", textColorOn(settings.color));
  // The host's keyboard shortcuts cannot see that the customer is typing in a field.
  for (const type of ["keydown", "keypress", "keyup"])
    root.addEventListener(type, (event) => event.stopPropagation());
  for (const type of ["resize", "scroll"]) visualViewport?.addEventListener(type, fitToKeyboard);
  followTheme();
  shadow.append(root);
  document.body.append(host);
  draw();
  if (isPage) focus("textarea");
}

// Many tokens can arrive together, and are drawn once.
session.onChange = () => {
  if (!isDrawDue) queueMicrotask(draw);
  isDrawDue = true;
};

Object.assign(window, {
  HeadraceChat: {
    open: () => setOpen(true),
    close: () => setOpen(false),
    signIn: (source: TokenSource) => session.signIn(source),
    signOut: () => session.signOut(),
  },
});

if (document.body) mount();
else document.addEventListener("DOMContentLoaded", mount);
