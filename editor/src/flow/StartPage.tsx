import { Button, FileButton, Group, Text, TextInput } from "@mantine/core";
import { Upload } from "lucide-react";
import { useState } from "react";
import { Redirect, useLocation } from "wouter";
import { api, path } from "../api/client";
import { showNotification, useAction, useApi, useCatalog } from "../api/queries";
import { NodeIcon } from "../canvas/NodeIcon";
import { allowSameFile, Loaded, Page } from "../ui/components";
import { importFile } from "./ImportDialog";

/** The flow that this tab had open, else the first, else the starters. */
export function FirstFlow() {
  const flows = useApi("GET /flows", {});
  return (
    <Loaded query={flows}>
      {({ items }) => {
        const flow = items.find(({ id }) => id === sessionStorage.getItem("headrace.flow")) ?? items[0];
        return flow ? <Redirect to={path`/flows/${flow.id}`} replace /> : <StartPage />;
      }}
    </Loaded>
  );
}

export function StartPage() {
  const starters = useApi("GET /starters", {});
  const { types } = useCatalog();
  const [, navigate] = useLocation();
  const [name, setName] = useState("");
  const create = useAction(async () => {
    const { id } = await api("POST /flows", {}, { name: name.trim() || "My flow" });
    navigate(path`/flows/${id}`);
  }, "/flows");
  const start = useAction(async (id: string) => {
    const { flows, files } = await api("POST /starters/{name}", { name: id });
    if (files.length) showNotification(`Also added ${files.join(", ")}.`);
    navigate(path`/flows/${flows[0] ?? id}`);
  }, "/flows");

  return (
    <Page title="Start a flow" isNarrow>
      <div className="start-ways">
        <form
          className="card"
          onSubmit={(event) => {
            event.preventDefault();
            create.mutate();
          }}
        >
          <h2>From an empty canvas</h2>
          <Text size="sm" c="dimmed">
            It stays a draft until you deploy it.
          </Text>
          <Group gap="xs" mt="md">
            <TextInput
              flex={1}
              aria-label="Name of the flow"
              placeholder="My flow"
              maxLength={200}
              value={name}
              onChange={(event) => setName(event.target.value)}
            />
            <Button type="submit" loading={create.isPending}>
              Create flow
            </Button>
          </Group>
        </form>
        <div className="card">
          <h2>From a file</h2>
          <Text size="sm" c="dimmed">
            A Headrace flow, or an export of Node-RED or MachinaOs.
          </Text>
          <Group gap="xs" mt="md">
            <FileButton
              inputProps={{ onClick: allowSameFile }}
              accept=".json,.yaml,.yml"
              onChange={(file) => file && importFile(file)}
            >
              {(props) => (
                <Button {...props} variant="default" leftSection={<Upload size={14} />}>
                  Choose a file
                </Button>
              )}
            </FileButton>
            <Text size="sm" c="dimmed">
              or drop it anywhere
            </Text>
          </Group>
        </div>
      </div>
      <h2 className="section-title">From a starter</h2>
      <Loaded query={starters}>
        {({ items }) => (
          <div className="starters">
            {items.map((starter) => (
              <button
                type="button"
                key={starter.id}
                className="card"
                disabled={start.isPending}
                onClick={() => start.mutate(starter.id)}
              >
                <span className="starter-icons">
                  {starter.types.slice(0, 6).map((type) => (
                    <NodeIcon key={type} type={type} category={types.get(type)?.category} />
                  ))}
                </span>
                <b>{starter.name}</b>
                <Text size="sm" c="dimmed" span>
                  {starter.description ??
                    starter.types.map((type) => types.get(type)?.title ?? type).join(", ")}
                </Text>
              </button>
            ))}
          </div>
        )}
      </Loaded>
    </Page>
  );
}
