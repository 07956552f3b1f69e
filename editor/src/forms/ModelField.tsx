import { Anchor, Autocomplete, type AutocompleteProps, CloseButton, Stack } from "@mantine/core";
import { useQueries } from "@tanstack/react-query";
import { useState } from "react";
import { api, path } from "../api/client";
import { useApi } from "../api/queries";
import { openKeys, providerName } from "../shell/KeysDialog";

const NEED_NO_KEY = ["local", "openai-compatible", "ollama", "vllm", "litellm"];

type Props = AutocompleteProps & { provider?: string; onChange: (value: string) => void };

/**
 * Lists the models of one provider, or else of all that have a key. Any other name can be typed.
 * Each line of the value is a model, in order of fallback.
 */
export function ModelField({ provider, value = "", onChange, ...props }: Props) {
  const [isAdding, setAdding] = useState(false);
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
  const names = [...value.split("\n"), ...(isAdding ? [""] : [])];
  const change = (changed: string[]) => {
    setAdding(false);
    onChange(changed.join("\n"));
  };
  const shared = (name: string, index: number): AutocompleteProps => ({
    data,
    value: name,
    filter: data.some(({ items }) => items.includes(name)) ? ({ options }) => options : undefined,
    onFocus: () => setWanted(true),
    onChange: (typed) => change(names.with(index, typed)),
  });
  const lacksKey = keys && !usable.some(({ kind }) => kind !== "local");
  const addKey = (
    <Anchor component="button" type="button" fz="inherit" onClick={() => openKeys(provider)}>
      Add {provider ? `your ${providerName(provider)}` : "an API"} key to list models
    </Anchor>
  );
  return (
    <Stack gap={6}>
      <Autocomplete
        {...props}
        {...shared(names[0] ?? "", 0)}
        description={lacksKey ? addKey : (provider && lists[0]?.error?.message) || props.description}
      />
      {names.slice(1).map((name, index) => (
        <Autocomplete
          key={index}
          {...shared(name, index + 1)}
          aria-label={`Fallback ${index + 1}`}
          placeholder="Asked if those above fail"
          autoFocus={!name}
          spellCheck={false}
          onBlur={props.onBlur}
          rightSectionPointerEvents="all"
          rightSection={
            <CloseButton
              size="sm"
              aria-label={`Remove fallback ${index + 1}`}
              onClick={() => change(names.toSpliced(index + 1, 1))}
            />
          }
        />
      ))}
      {names.at(-1) && (
        <Anchor component="button" type="button" fz={12} ta="left" onClick={() => setAdding(true)}>
          Add a fallback
        </Anchor>
      )}
    </Stack>
  );
}
