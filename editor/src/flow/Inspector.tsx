import { Button, Group, Select, Stack, Tabs, Text, TextInput } from "@mantine/core";
import { CopyPlus, FlaskConical, Trash2, X } from "lucide-react";
import { useState } from "react";
import { useCatalog, useRun } from "../api/queries";
import type { FlowNode, NodeType } from "../api/types";
import { END } from "../canvas/layout";
import { NodeIcon } from "../canvas/NodeIcon";
import { SettingsForm } from "../forms/SettingsForm";
import { NodeVisits } from "../runs/NodeVisits";
import { RunLine } from "../runs/RunLine";
import { Empty, Help, IconButton, Loaded } from "../ui/components";
import { Value } from "../ui/Value";
import { connect, duplicate, remove } from "./commands";
import { useDraft, useFlow } from "./draft";
import { select, useView } from "./view";

export function Inspector() {
  const draft = useDraft();
  const flow = useFlow();
  const { types } = useCatalog();
  const selection = useView((view) => view.selection);
  const tab = useView((view) => view.inspectorTab);
  const node = selection.nodes.length === 1 && flow.nodes.find(({ name }) => name === selection.nodes[0]);
  // Keep the form's key across a rename, or the field that is being typed in would lose the focus.
  const [openedAs, setOpenedAs] = useState("");
  if (!node) return null;
  if (draft.currentName(openedAs) !== node.name) setOpenedAs(node.name);
  const type = types.get(node.type);
  const webhook = flow.triggers.find(({ name }) => name === node.name)?.webhook;
  return (
    <aside className="side side-right" aria-label="Node">
      <div className="side-head">
        <NodeIcon type={node.type} category={type?.category} size={28} />
        <h2 className="clipped">{type?.title ?? node.type}</h2>
        <IconButton label="Duplicate" icon={CopyPlus} onClick={() => duplicate(draft, [node.name])} />
        <IconButton label="Delete node" icon={Trash2} onClick={() => remove(draft, selection)} />
        <IconButton label="Close" keys="Esc" icon={X} onClick={() => select({})} />
      </div>
      <Tabs
        key={openedAs}
        className="side-tabs"
        keepMounted={false}
        value={tab}
        onChange={(chosen) => useView.setState({ inspectorTab: chosen as typeof tab })}
      >
        <Tabs.List>
          <Tabs.Tab value="settings">Settings</Tabs.Tab>
          <Tabs.Tab value="run">Last run</Tabs.Tab>
        </Tabs.List>
        <Tabs.Panel value="settings" className="side-scroll">
          <Stack gap="md">
            <Text size="sm" c="dimmed">
              <Help text={type?.help ?? ""} />
            </Text>
            {webhook && <Value title="Address" value={new URL(`webhook/${webhook}`, location.href).href} />}
            <Name key={node.name} node={node} />
            <SettingsForm
              node={node.name}
              schema={type?.schema ?? {}}
              sections={type?.sections}
              values={node.settings}
              problems={flow.problems.filter((problem) => problem.node === node.name)}
            />
            {type && <ConnectTo node={node} type={type} />}
          </Stack>
        </Tabs.Panel>
        <Tabs.Panel value="run" className="side-scroll">
          <LastRun node={node.name} />
        </Tabs.Panel>
      </Tabs>
    </aside>
  );
}

function Name({ node }: { node: FlowNode }) {
  const draft = useDraft();
  const [name, setName] = useState(node.name);

  async function rename() {
    const to = name.trim();
    if (to === node.name) return;
    draft.flush();
    if (!(await draft.edit([{ op: "rename", node: node.name, to }]))) setName(node.name);
  }
  return (
    <TextInput
      id="node-name"
      label="Name"
      description="Renaming also updates edges and templates."
      autoComplete="off"
      spellCheck={false}
      value={name}
      onChange={(event) => setName(event.target.value)}
      onFocus={(event) => event.target.select()}
      onBlur={rename}
      onKeyDown={({ key, currentTarget }) => key === "Enter" && currentTarget.blur()}
    />
  );
}

/** Lets the user add an edge with the keyboard. */
function ConnectTo({ node, type }: { node: FlowNode; type: NodeType }) {
  const draft = useDraft();
  const { types } = useCatalog();
  const others = useFlow().nodes.filter(({ name }) => name !== node.name);
  const inputs = [...others.filter((each) => types.get(each.type)?.takesInput).map(({ name }) => name), END];
  const handles = [type.attachesAs, type.alsoAttachesAs].filter((handle) => handle !== null);
  const edges = [
    ...handles.flatMap((handle) =>
      others
        .filter((each) => types.get(each.type)?.handles.includes(handle))
        .map(({ name }) => ({ label: `${name}, as its ${handle}`, target: name, type: handle })),
    ),
    ...[...node.ports, ...(node.ports.length ? ["error"] : [])].flatMap((port) =>
      inputs.map((target) => ({
        label: (target === END ? "The end" : target) + (port === "main" ? "" : `, on ${port}`),
        target,
        port,
      })),
    ),
  ];
  if (!edges.length) return null;
  return (
    <Select
      label="Connect to"
      placeholder="Choose a node"
      searchable
      limit={50}
      value={null}
      data={edges.map(({ label }, index) => ({ label, value: String(index) }))}
      onChange={(index) => {
        const { label, ...edge } = edges[Number(index)] as (typeof edges)[number];
        connect(draft, { source: node.name, ...edge });
      }}
    />
  );
}

function LastRun({ node }: { node: string }) {
  const runId = useView((view) => view.runId);
  const run = useRun(runId);
  const { id, edges } = useFlow();
  if (!runId) {
    const action = (
      <Button variant="default" onClick={() => useView.setState({ panel: "test" })}>
        Test the flow
      </Button>
    );
    return (
      <Empty icon={FlaskConical} title="No run yet" action={action}>
        After a run, this shows what the node was given and what it did.
      </Empty>
    );
  }
  return (
    <Loaded query={run}>
      {(loaded) => (
        <Stack gap="sm">
          <Group gap="xs">
            <RunLine run={loaded} />
          </Group>
          <NodeVisits key={loaded.id} run={loaded} flow={id} edges={edges} node={node} />
        </Stack>
      )}
    </Loaded>
  );
}
