import { createParser } from "eventsource-parser";
import { create } from "zustand";
import { fromJson, toJson } from "./json";
import type { Routes } from "./types";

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

/** A template tag that URL-encodes the inserted values. */
export function path(literals: TemplateStringsArray, ...values: string[]): string {
  return String.raw(literals, ...values.map(encodeURIComponent));
}

/** A method and a path, such as `GET /runs/{id}`. It decides the types of the parameters, the body and the reply. */
export type Route = keyof Routes;
export type ParamsOf<R extends Route> = Routes[R]["params"];
export type BodyOf<R extends Route> = Routes[R] extends { body: infer T } ? T : never;
export type ReplyOf<R extends Route> = Routes[R] extends { reply: infer T } ? T : never;
type EventOf<R extends Route> = Routes[R] extends { event: infer T } ? T : never;
type BodyArgument<R extends Route> = Routes[R] extends { body: infer T } ? [body: T] : [];

/** The address under /api. A parameter that is not part of the path goes in the query, unless it is empty. */
export function urlOf<R extends Route>(route: R, params: ParamsOf<R>): string {
  let url = route.slice(route.indexOf(" ") + 1);
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries<unknown>(params)) {
    if (url.includes(`{${name}}`)) url = url.replace(`{${name}}`, encodeURIComponent(String(value)));
    else for (const each of [value].flat()) if (each != null && each !== "") query.append(name, String(each));
  }
  return query.size ? `${url}?${query}` : url;
}

export async function request<R extends Route>(
  route: R,
  params: ParamsOf<R>,
  body?: unknown,
  accept = "application/json",
  signal?: AbortSignal,
) {
  const response = await fetch(`api${urlOf(route, params)}`, {
    method: route.split(" ")[0],
    headers: { authorization: `Bearer ${useToken.getState().token}`, accept },
    body: body === undefined ? undefined : toJson(body),
    signal,
  }).catch(() => {
    throw new ApiError("The server cannot be reached. Is it still running?", 0);
  });
  if (response.ok) return response;
  if (response.status === 401) useToken.setState({ token: null, wasRefused: true });
  const isJson = response.headers.get("content-type")?.includes("json");
  const reply = isJson ? fromJson<Record<string, unknown>>(await response.text()) : {};
  throw new ApiError(
    String(reply.error ?? `The server answered ${response.status}.`),
    response.status,
    reply,
  );
}

export async function api<R extends Route>(route: R, params: ParamsOf<R>, ...[body]: BodyArgument<R>) {
  return fromJson<ReplyOf<R>>(await (await request(route, params, body)).text());
}

/** Passes events on in batches, at most ten a second, so that a fast stream causes few renders. */
export async function stream<R extends Route>(
  route: R,
  params: ParamsOf<R>,
  body: BodyOf<R>,
  onEvents: (events: EventOf<R>[]) => void,
  signal?: AbortSignal,
) {
  const response = await request(route, params, body, "text/event-stream", signal);
  const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
  const events: EventOf<R>[] = [];
  const parser = createParser({ onEvent: ({ data }) => events.push(fromJson<EventOf<R>>(data)) });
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
