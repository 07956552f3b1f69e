import { ActionIcon, Button, Menu, Text } from "@mantine/core";
import {
  ChevronsUpDown,
  Download,
  Ellipsis,
  History,
  Keyboard,
  Plus,
  Redo2,
  Rocket,
  Settings,
  Trash2,
  Undo2,
} from "lucide-react";
import { Link } from "wouter";
import { path } from "../api/client";
import { useApi } from "../api/queries";
import type { FlowDetail } from "../api/types";
import { IconButton, Status } from "../ui/components";
import { download } from "../ui/download";
import { useDraft, useDraftState, useFlow } from "./draft";
import { showDialog } from "./view";

export function Toolbar() {
  const draft = useDraft();
  const flow = useFlow();
  const canUndo = useDraftState((state) => state.past.length > 0);
  const canRedo = useDraftState((state) => state.future.length > 0);
  const saving = useDraftState(({ isOffline, unsaved }) =>
    isOffline ? "Not saved: the server cannot be reached. Trying again…" : unsaved ? "Saving…" : undefined,
  );
  const isDeployed = flow.status === "deployed";
  return (
    <div className="toolbar">
      <FlowMenu flow={flow} />
      <span role="status" aria-label="Deployment">
        <Status of={flow.status} />
      </span>
      <Text fz={12} c="dimmed" flex={1} truncate data-testid="saving">
        {saving ?? (isDeployed ? flow.file : "Draft saved")}
      </Text>
      <IconButton label="Undo" icon={Undo2} disabled={!canUndo} onClick={draft.undo} />
      <IconButton label="Redo" icon={Redo2} disabled={!canRedo} onClick={draft.redo} />
      <span className="divider" />
      <IconButton label="Versions" icon={History} onClick={() => showDialog("versions")} />
      <Menu position="bottom-end" width={200}>
        <Menu.Target>
          <ActionIcon className="icon-button" variant="subtle" color="gray" size={30} aria-label="More">
            <Ellipsis size={16} />
          </ActionIcon>
        </Menu.Target>
        <Menu.Dropdown>
          <Menu.Item leftSection={<Settings size={14} />} onClick={() => showDialog("settings")}>
            Flow settings
          </Menu.Item>
          <Menu.Item
            leftSection={<Download size={14} />}
            onClick={() => download(`${flow.id}.yaml`, new Blob([flow.text]))}
          >
            Download YAML
          </Menu.Item>
          <Menu.Item leftSection={<Keyboard size={14} />} onClick={() => showDialog("shortcuts")}>
            Keyboard shortcuts
          </Menu.Item>
          <Menu.Divider />
          <Menu.Item c="var(--bad)" leftSection={<Trash2 size={14} />} onClick={() => showDialog("delete")}>
            Delete flow
          </Menu.Item>
        </Menu.Dropdown>
      </Menu>
      <Button
        ml={4}
        variant={isDeployed ? "default" : "filled"}
        leftSection={<Rocket size={14} />}
        onClick={() => showDialog("deploy")}
      >
        Deploy
      </Button>
    </div>
  );
}

function FlowMenu({ flow }: { flow: FlowDetail }) {
  const flows = useApi("GET /flows", {});
  return (
    <Menu position="bottom-start" width={340} onOpen={() => flows.refetch()}>
      <h1>
        <Menu.Target>
          <button type="button" className="flow-name" title="Switch flow">
            <span className="clipped">{flow.name}</span>
            <ChevronsUpDown size={14} />
          </button>
        </Menu.Target>
      </h1>
      <Menu.Dropdown mah="70vh" style={{ overflowY: "auto" }}>
        {flows.data?.items.map(({ id, name, status }) => (
          <Menu.Item
            key={id}
            component={Link}
            to={path`/flows/${id}`}
            fw={id === flow.id ? 600 : undefined}
            rightSection={<Status of={status} />}
          >
            {name}
          </Menu.Item>
        ))}
        <Menu.Divider />
        <Menu.Item component={Link} to="/new" leftSection={<Plus size={14} />}>
          New flow
        </Menu.Item>
      </Menu.Dropdown>
    </Menu>
  );
}
