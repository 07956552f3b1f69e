import { notifications } from "@mantine/notifications";
import {
  QueryClient,
  type UseQueryOptions,
  useInfiniteQuery,
  useMutation,
  useQuery,
} from "@tanstack/react-query";
import { useMemo } from "react";
import { api, path, withQuery } from "./client";
import type { Items, NodeType, Run, Schema } from "./types";

export const UNFINISHED = ["running", "queued", "approval", "uncertain"];

export const queries = new QueryClient({
  defaultOptions: { queries: { retry: false, networkMode: "always" }, mutations: { networkMode: "always" } },
});

/** Reads a path of the API, or nothing while that is null. */
export function useApi<T>(from: string | null, options: Partial<UseQueryOptions<T>> = {}) {
  return useQuery<T>({
    queryKey: [from],
    queryFn: () => api("GET", from ?? ""),
    enabled: !!from,
    ...options,
  });
}

/** A listing, page by page. It stays fresh by itself until further pages are opened. */
export function usePages<T>(base: string, query: Record<string, string | null>) {
  const pages = useInfiniteQuery({
    queryKey: [base, query],
    queryFn: ({ pageParam }) => api<Items<T>>("GET", withQuery(base, { ...query, cursor: pageParam })),
    initialPageParam: "",
    getNextPageParam: (page) => page.next,
    refetchInterval: ({ state }) => (state.data?.pages.length === 1 ? 2000 : false),
  });
  return { ...pages, data: pages.data?.pages.flatMap((page) => page.items) };
}

export function refresh(...prefixes: string[]) {
  return queries.invalidateQueries({
    predicate: ({ queryKey }) => prefixes.some((prefix) => String(queryKey[0]).startsWith(prefix)),
  });
}

export function complain(error: unknown) {
  notifications.show({ color: "red", message: error instanceof Error ? error.message : String(error) });
}

export function announce(message: string) {
  notifications.show({ message });
}

/** Something that a button does. It reports its own failure, and refreshes the paths that it may change. */
export function useAction<T, A = void>(act: (argument: A) => Promise<T>, ...changes: string[]) {
  return useMutation({ mutationFn: act, onError: complain, onSettled: () => refresh(...changes) });
}

export function useCatalog() {
  const query = useApi<Items<NodeType> & { flow: Schema }>("/node-types", { staleTime: Infinity });
  const types = useMemo(() => new Map(query.data?.items.map((each) => [each.type, each])), [query.data]);
  return { query, types };
}

export function useRun(id: string | null) {
  return useApi<Run>(id && path`/runs/${id}`, {
    refetchInterval: ({ state }) => (UNFINISHED.includes(state.data?.status ?? "") ? 1000 : false),
  });
}
