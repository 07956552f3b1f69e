import { createParser } from "eventsource-parser";
import { create } from "zustand";
import { fromJson, toJson } from "./json";

const TOKEN_KEY = `headrace.token:${location.pathname}`;

export const useToken = create<{ token: string | null; wasRefused: boolean }>(() => ({
  token: tokenFromLink() ?? localStorage.getItem(TOKEN_KEY),
  wasRefused: false,
}));

export function signIn(token: string) {
  localStorage.setItem(TOKEN_KEY, token);
  useToken.setState({ token, wasRefused: false });
}

/** The token leaves the address bar at once, so that it ends up in no bookmark or screenshot. */
function tokenFromLink() {
  const token = new URLSearchParams(location.search).get("token");
  if (token) {
    localStorage.setItem(TOKEN_KEY, token);
    history.replaceState(null, "", location.pathname + location.hash);
  }
  return token;
}

export class ApiError extends Error {
  constructor(
    message: string,
    /** 0 if the server could not be reached. */
    readonly status: number,
    readonly body: Record<string, unknown> = {},
  ) {
    super(message);
  }
}

/** A path whose inserted values stay within their segment. */
export function path(literals: TemplateStringsArray, ...values: string[]): string {
  return String.raw(literals, ...values.map(encodeURIComponent));
}

export function withQuery(base: string, query: Record<string, string | number | null | undefined>): string {
  const given = Object.entries(query).flatMap(([name, value]) =>
    value == null || value === "" ? [] : [[name, String(value)]],
  );
  return given.length ? `${base}?${new URLSearchParams(given)}` : base;
}

export async function request(method: string, to: string, body?: unknown, accept = "application/json") {
  const response = await fetch(`api${to}`, {
    method,
    headers: { authorization: `Bearer ${useToken.getState().token}`, accept },
    body: body === undefined ? undefined : toJson(body),
  }).catch(() => {
    throw new ApiError("The server cannot be reached. Is it still running?", 0);
  });
  if (response.ok) return response;
  if (response.status === 401) useToken.setState({ token: null, wasRefused: true });
  const isJson = response.headers.get("content-type")?.includes("json");
  const fault = isJson ? fromJson<Record<string, unknown>>(await response.text()) : {};
  throw new ApiError(
    String(fault.error ?? `The server answered ${response.status}.`),
    response.status,
    fault,
  );
}

export async function api<T>(method: string, to: string, body?: unknown): Promise<T> {
  return fromJson<T>(await (await request(method, to, body)).text());
}

/** Hands events over in batches, ten a second at most, so that a flood of them costs few renders. */
export async function stream<T>(to: string, body: unknown, onEvents: (events: T[]) => void) {
  const response = await request("POST", to, body, "text/event-stream");
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  const events: T[] = [];
  const parser = createParser({ onEvent: ({ data }) => events.push(fromJson<T>(data)) });
  const flush = () => events.length && onEvents(events.splice(0));
  const timer = setInterval(flush, 100);
  try {
    for (let read = await reader?.read(); read && !read.done; read = await reader?.read()) {
      parser.feed(read.value);
    }
  } finally {
    clearInterval(timer);
    flush();
  }
}
