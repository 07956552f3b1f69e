import { notifications } from "@mantine/notifications";
import {
  QueryClient,
  type UseQueryOptions,
  useInfiniteQuery,
  useMutation,
  useQuery,
} from "@tanstack/react-query";
import { useMemo } from "react";
import { api, type ParamsOf, type ReplyOf, type Route, urlOf } from "./client";
import type { Routes } from "./types";

export const UNFINISHED = ["running", "queued", "confirmation", "approval", "handover", "uncertain"];

export const queryClient = new QueryClient({
  defaultOptions: {
    queries: { retry: false, networkMode: "always" },
    mutations: { networkMode: "always" },
  },
});

type GetRoute = Extract<Route, `GET ${string}`>;
type PagedRoute = { [R in GetRoute]: Routes[R] extends { reply: { next: unknown } } ? R : never }[GetRoute];

const get = <R extends GetRoute>(route: R, params: ParamsOf<R>) =>
  api<GetRoute>(route, params) as Promise<ReplyOf<R>>;

/** Reads from the API. While `params` is null, it sends no request. */
export function useApi<R extends GetRoute>(
  route: R,
  params: ParamsOf<R> | null,
  options: Partial<UseQueryOptions<ReplyOf<R>>> = {},
) {
  return useQuery<ReplyOf<R>>({
    queryKey: [params && urlOf(route, params)],
    queryFn: () => get(route, params as ParamsOf<R>),
    enabled: !!params,
    ...options,
  });
}

/** A listing, page by page. It is polled while only its first page is open, or always if `isLive`. */
export function usePages<R extends PagedRoute>(route: R, params: ParamsOf<R>, { isLive = false } = {}) {
  type Page = { items: Routes[R]["reply"]["items"][number][]; next: string | null };
  const pages = useInfiniteQuery({
    queryKey: [urlOf(route, params), "pages"],
    queryFn: ({ pageParam }) => get(route, { ...params, cursor: pageParam }) as Promise<Page>,
    initialPageParam: "",
    getNextPageParam: (page) => page.next,
    refetchInterval: ({ state }) => (isLive || state.data?.pages.length === 1 ? 2000 : false),
  });
  return { ...pages, data: pages.data?.pages.flatMap((page) => page.items) };
}

export function refresh(...prefixes: string[]) {
  return queryClient.invalidateQueries({
    predicate: ({ queryKey }) => prefixes.some((prefix) => String(queryKey[0]).startsWith(prefix)),
  });
}

export function showError(error: unknown) {
  notifications.show({ color: "red", message: error instanceof Error ? error.message : String(error) });
}

export function showNotification(message: string) {
  notifications.show({ message });
}

/** A mutation for a button. It shows any error, and then refetches the API paths that start with `changes`. */
export function useAction<T, A = void>(act: (argument: A) => Promise<T>, ...changes: string[]) {
  return useMutation({ mutationFn: act, onError: showError, onSettled: () => refresh(...changes) });
}

export function useCatalog() {
  const query = useApi("GET /node-types", {}, { staleTime: Infinity });
  const types = useMemo(() => new Map(query.data?.items.map((each) => [each.type, each])), [query.data]);
  return { query, types };
}

export function useRun(id: string | null) {
  return useApi("GET /runs/{id}", id ? { id } : null, {
    refetchInterval: ({ state }) => (UNFINISHED.includes(state.data?.status ?? "") ? 1000 : false),
  });
}
