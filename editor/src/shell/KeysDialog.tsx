import { Button, Group, Modal, PasswordInput, Stack, Text, TextInput } from "@mantine/core";
import { useMutation } from "@tanstack/react-query";
import { Check, Plus } from "lucide-react";
import { useState } from "react";
import { create } from "zustand";
import { api } from "../api/client";
import { refresh, useAction, useApi } from "../api/queries";
import type { KeyInfo } from "../api/types";
import { Loaded, Notice } from "../ui/components";
import { pluralize } from "../ui/format";

const NAMES: Record<string, string> = {
  openai: "OpenAI",
  anthropic: "Anthropic",
  gemini: "Gemini",
  azure: "Azure OpenAI",
};
const SOURCES: Record<string, string> = {
  store: "A key is stored. Enter another to replace it.",
  environment: "The key comes from an environment variable. One that you store here is used instead.",
  settings: "The key comes from headrace.yaml, and is used instead of any that you store here.",
};
const COMMAND_LINE_REMEDY = / [^.]*headrace keys set.*/;
const NEW_SECRET: KeyInfo = { name: "", kind: "secret", address: null, source: null };

const useKeysDialog = create<{ isOpen: boolean; chosen?: string }>(() => ({ isOpen: false }));

export const openKeys = (chosen?: string) => useKeysDialog.setState({ isOpen: true, chosen });
export const providerName = (name: string) => NAMES[name] ?? name;

export function KeysDialog() {
  const { isOpen, chosen } = useKeysDialog();
  const keys = useApi("GET /keys", isOpen ? {} : null);
  return (
    <Modal
      opened={isOpen}
      title="API keys"
      size={640}
      onClose={() => useKeysDialog.setState({ isOpen: false })}
    >
      <Loaded query={keys}>
        {({ items }) => {
          const listed = [...items.filter((each) => each.kind !== "local"), NEW_SECRET];
          const current = listed.find((each) => each.name === chosen) ?? listed[0] ?? NEW_SECRET;
          return (
            <div className="master-detail">
              <div className="choices">
                {listed.map((each) => (
                  <button
                    type="button"
                    key={each.name}
                    aria-current={each === current}
                    onClick={() => openKeys(each.name)}
                  >
                    <span className="clipped">{providerName(each.name) || "Other secret"}</span>
                    {each.source && <Check size={14} color="var(--good)" role="img" aria-label="has a key" />}
                    {!each.name && <Plus size={14} />}
                  </button>
                ))}
              </div>
              <KeyForm key={current.name} provider={current} />
            </div>
          );
        }}
      </Loaded>
    </Modal>
  );
}

function KeyForm({ provider }: { provider: KeyInfo }) {
  const [value, setValue] = useState("");
  const [name, setName] = useState(provider.name);
  const isSecret = provider.kind === "secret";
  const store = useMutation({
    mutationFn: async (validates: boolean) => {
      const found = validates && (await api("POST /keys/{name}/validate", { name }, value ? { value } : {}));
      if (value) await api("PUT /keys/{name}", { name }, { value });
      setValue("");
      if (isSecret) openKeys(name);
      await refresh("/keys", "/providers");
      return found
        ? `The key works${value ? " and is saved" : ""}. ${pluralize(found.models.length, "model")} to choose from.`
        : "Saved.";
    },
  });
  const remove = useAction(
    () => api("DELETE /keys/{name}", { name }).then(store.reset),
    "/keys",
    "/providers",
  );
  return (
    <form
      onSubmit={(event) => {
        event.preventDefault();
        store.mutate(!isSecret);
      }}
    >
      <Stack gap="sm">
        {isSecret && (
          <TextInput
            label="Name"
            readOnly={!!provider.name}
            value={name}
            onChange={(event) => setName(event.target.value.trim())}
            description={`Flows refer to it as \${secret.${name || "NAME"}}.`}
          />
        )}
        <PasswordInput
          label={isSecret ? "Value" : `${providerName(name)} API key`}
          autoComplete="off"
          placeholder={provider.source ? "••••••••••••" : undefined}
          value={value}
          onChange={(event) => setValue(event.target.value)}
          description={SOURCES[provider.source ?? ""]}
        />
        {store.error && <Notice tone="bad">{store.error.message.replace(COMMAND_LINE_REMEDY, "")}</Notice>}
        {store.data && <Notice tone="good">{store.data}</Notice>}
        <Group gap="xs">
          <Button type="submit" loading={store.isPending} disabled={!name || (isSecret && !value)}>
            {isSecret ? "Save" : "Validate"}
          </Button>
          {store.error && value && !isSecret && (
            <Button variant="default" onClick={() => store.mutate(false)}>
              Save anyway
            </Button>
          )}
          {provider.source === "store" && (
            <Button variant="default" onClick={() => remove.mutate()}>
              Remove
            </Button>
          )}
        </Group>
        <Text fz={12} c="dimmed">
          It is stored encrypted on the server and never shown again.
          {provider.address && ` It is only sent to ${provider.address}.`}
        </Text>
      </Stack>
    </form>
  );
}
