import { Anchor, Autocomplete, type AutocompleteProps } from "@mantine/core";
import { useQueries } from "@tanstack/react-query";
import { useState } from "react";
import { api, path } from "../api/client";
import { useApi } from "../api/queries";
import { openKeys, providerName } from "../shell/KeysDialog";

const NEED_NO_KEY = ["local", "openai-compatible"];

/** Lists the models of one provider, or else of all that have a key. Any other name can be typed. */
export function ModelField({ provider, ...props }: AutocompleteProps & { provider?: string }) {
  const [isWanted, setWanted] = useState(false);
  const keys = useApi("GET /keys", {}).data?.items;
  const usable = (keys ?? []).filter(
    ({ name, kind, source }) =>
      kind !== "secret" && (!provider || name === provider) && (source || NEED_NO_KEY.includes(kind)),
  );
  const lists = useQueries({
    queries: usable.map(({ name }) => ({
      queryKey: [path`/providers/${name}/models`],
      queryFn: () => api("GET /providers/{name}/models", { name }),
      staleTime: 600_000,
      enabled: isWanted,
    })),
  });
  const data = usable.map(({ name }, index) => ({
    group: providerName(name),
    items: [...new Set(lists[index]?.data?.items)].map((model) => (provider ? model : `${name}:${model}`)),
  }));
  const isChosen = data.some(({ items }) => items.includes(props.value ?? ""));
  const lacksKey = keys && !usable.some(({ kind }) => kind !== "local");
  const addKey = (
    <Anchor component="button" type="button" fz="inherit" onClick={() => openKeys(provider)}>
      Add {provider ? `your ${providerName(provider)}` : "an API"} key to list models
    </Anchor>
  );
  return (
    <Autocomplete
      {...props}
      data={data}
      filter={isChosen ? ({ options }) => options : undefined}
      onFocus={() => setWanted(true)}
      description={lacksKey ? addKey : (provider && lists[0]?.error?.message) || props.description}
    />
  );
}
