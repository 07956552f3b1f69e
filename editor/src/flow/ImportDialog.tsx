import { Button, Group, Modal, Stack, Text } from "@mantine/core";
import { useWindowEvent } from "@mantine/hooks";
import { Upload } from "lucide-react";
import { useRef, useState } from "react";
import { create } from "zustand";
import { api } from "../api/client";
import { refresh, showError, useAction } from "../api/queries";
import type { ImportResult } from "../api/types";
import { Empty, Notice, Tag, type Tone } from "../ui/components";
import { pluralize } from "../ui/format";
import { Value } from "../ui/Value";
import { openNode } from "./view";

type Imported = ImportResult & { name: string };

const FILE_BYTES = 8 * 1024 * 1024;
const ITEMS_SHOWN = 200;
const KINDS: Record<string, [string, Tone]> = {
  placeholder: ["Replace", "bad"],
  todo: ["To do", "warn"],
  difference: ["Differs", "plain"],
};

const useImport = create<{ imported?: Imported }>(() => ({}));
const close = () => useImport.setState({ imported: undefined });

/** A flow file becomes a draft at once. Another system's export is converted, and its report shown first. */
export async function importFile(file: File) {
  try {
    if (file.size > FILE_BYTES) throw new Error(`${file.name} is larger than 8 MiB.`);
    const content = await textOf(file);
    const stem = /^(.*)\.ya?ml$/i.exec(file.name)?.[1];
    if (stem) return await addDrafts([{ id: stem, text: content }]);
    const converted = await api("POST /import", {}, { name: file.name, content });
    useImport.setState({ imported: { ...converted, name: file.name } });
  } catch (error) {
    showError(error);
  }
}

async function textOf(file: File) {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(await file.arrayBuffer());
  } catch {
    throw new Error(`${file.name} is not UTF-8 text. Choose a flow in YAML, or an export in JSON.`);
  }
}

async function addDrafts(flows: { id: string; text: string }[]) {
  const ids = [];
  for (const { id, text } of flows) ids.push((await api("POST /flows", {}, { name: id, text })).id);
  await refresh("/flows");
  close();
  if (ids[0]) openNode({ flow: ids[0] });
}

export function ImportDialog() {
  const imported = useImport((state) => state.imported);
  return (
    <>
      <DropOverlay />
      {imported && <Report {...imported} />}
    </>
  );
}

function DropOverlay() {
  const [isShown, setShown] = useState(false);
  const timer = useRef(0);
  useWindowEvent("dragover", (event) => {
    const [item] = event.dataTransfer?.items ?? [];
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    // No event reports a drag that ends outside the window, so hide the overlay when dragover events stop.
    setShown(!item?.type.startsWith("image/"));
    clearTimeout(timer.current);
    timer.current = window.setTimeout(() => setShown(false), 400);
  });
  useWindowEvent("drop", (event) => {
    const [file] = event.dataTransfer?.files ?? [];
    setShown(false);
    if (!file || event.defaultPrevented) return;
    event.preventDefault();
    importFile(file);
  });
  return (
    isShown && (
      <div className="drop-cover">
        <Empty icon={Upload} title="Drop to import">
          A Headrace flow, or an export of Node-RED or MachinaOs. Nothing in it runs until you deploy.
        </Empty>
      </div>
    )
  );
}

function Report({ name, format, flows, settings, report }: Imported) {
  const add = useAction(() => addDrafts(flows));
  const disabled = flows.filter((flow) => flow.disabled).map(({ id }) => id);
  return (
    <Modal opened title={`Import ${name}`} size={760} onClose={close}>
      <Stack gap="sm">
        <Notice tone={report.ready === report.nodes ? "good" : "warn"}>
          {report.ready} of {pluralize(report.nodes, `${format} node`)} can run here, in{" "}
          {pluralize(flows.length, "flow")}.
          {disabled.length > 0 && ` Switched off in ${format}: ${disabled.join(", ")}.`}
        </Notice>
        {report.items.slice(0, ITEMS_SHOWN).map(({ kind, flow, node, message }, index) => (
          <Group key={index} gap="xs" wrap="nowrap" align="start">
            <Tag tone={KINDS[kind]?.[1]}>{KINDS[kind]?.[0] ?? kind}</Tag>
            <Text size="sm" miw={0}>
              <b>{[flow, node].filter(Boolean).join("/")}</b> {message}
            </Text>
          </Group>
        ))}
        {report.items.length > ITEMS_SHOWN && (
          <Text size="sm">And {report.items.length - ITEMS_SHOWN} more.</Text>
        )}
        {settings && <Value title="Add this to headrace.yaml, and restart" value={settings} />}
        <Group className="dialog-foot" gap="xs">
          <Text size="sm" c="dimmed" flex={1}>
            Nothing runs until you deploy it.
          </Text>
          <Button variant="default" onClick={close}>
            Cancel
          </Button>
          <Button loading={add.isPending} disabled={!flows.length} onClick={() => add.mutate()}>
            Add {pluralize(flows.length, "draft")}
          </Button>
        </Group>
      </Stack>
    </Modal>
  );
}
