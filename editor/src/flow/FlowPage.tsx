import "./flow.css";
import { Button, Tabs } from "@mantine/core";
import { useWindowEvent } from "@mantine/hooks";
import { ReactFlowProvider } from "@xyflow/react";
import { Unlink } from "lucide-react";
import { useEffect, useLayoutEffect } from "react";
import { Link } from "wouter";
import { useStore } from "zustand";
import { ApiError } from "../api/client";
import { useCatalog } from "../api/queries";
import { ChatPanel } from "../test-runs/ChatPanel";
import { TestPanel } from "../test-runs/TestPanel";
import { useLiveHighlights } from "../test-runs/useLiveHighlights";
import { Empty, Loaded } from "../ui/components";
import { Conflicts } from "./Conflicts";
import { DeployDialog } from "./DeployDialog";
import { DeleteDialog, SettingsDialog, ShortcutsDialog } from "./dialogs";
import { DraftContext, draftOf } from "./draft";
import { FlowCanvas } from "./FlowCanvas";
import { Inspector } from "./Inspector";
import { Palette } from "./Palette";
import { Toolbar } from "./Toolbar";
import { VersionsDialog } from "./VersionsDialog";
import { EMPTY_SELECTION, type Panel, select, useView } from "./view";
import { YamlPanel } from "./YamlPanel";

const PANELS = {
  nodes: { name: "Nodes", Content: Palette },
  yaml: { name: "YAML", Content: YamlPanel },
  chat: { name: "Chat", Content: ChatPanel },
  test: { name: "Test", Content: TestPanel },
};
const DIALOGS = {
  deploy: DeployDialog,
  versions: VersionsDialog,
  settings: SettingsDialog,
  delete: DeleteDialog,
  shortcuts: ShortcutsDialog,
};

export function FlowPage({ id }: { id: string }) {
  const draft = draftOf(id);
  const hasFlow = useStore(draft.store, (state) => !!state.flow);
  const error = useStore(draft.store, (state) => state.error);
  const catalog = useCatalog().query;
  useLayoutEffect(() => {
    useView.setState({ selection: EMPTY_SELECTION, runId: null, dialog: undefined, reveal: undefined });
    sessionStorage.setItem("headrace.flow", draft.id);
    draft.load();
  }, [draft]);
  useWindowEvent("focus", () => draft.load());

  if (error instanceof ApiError && error.status === 404) {
    const action = (
      <Button component={Link} to="/flows" variant="default">
        Back to the flows
      </Button>
    );
    return (
      <Empty icon={Unlink} title="No such flow" action={action}>
        {error.message}
      </Empty>
    );
  }
  const data = hasFlow && catalog.data ? true : undefined;
  const refetch = () => [draft.load(), catalog.refetch()];
  return (
    <Loaded query={{ data, error: error ?? catalog.error, refetch }}>
      {() => (
        <DraftContext value={draft}>
          <ReactFlowProvider>
            <Workspace />
            <LiveUpdates />
          </ReactFlowProvider>
        </DraftContext>
      )}
    </Loaded>
  );
}

function Workspace() {
  const panel = useView((view) => view.panel);
  const dialog = useView((view) => view.dialog);
  const { Content } = PANELS[panel];
  const Dialog = dialog && DIALOGS[dialog];
  return (
    <div className="workspace">
      <Toolbar />
      <Conflicts />
      <div className="columns">
        <Tabs
          className="side side-left"
          data-panel={panel}
          value={panel}
          onChange={(chosen) => useView.setState({ panel: chosen as Panel })}
        >
          <Tabs.List>
            {Object.entries(PANELS).map(([value, { name }]) => (
              <Tabs.Tab key={value} value={value}>
                {name}
              </Tabs.Tab>
            ))}
          </Tabs.List>
          <Tabs.Panel value={panel} className="side-body">
            <Content />
          </Tabs.Panel>
        </Tabs>
        <FlowCanvas />
        <Inspector />
      </div>
      {Dialog && <Dialog />}
    </div>
  );
}

/** A separate component, so that polling does not render the workspace again. */
function LiveUpdates() {
  useLiveHighlights();
  const nodeToSelect = useView((view) => view.nodeToSelect);
  useEffect(() => {
    // By now the page is that of the node's flow, and the canvas has fitted itself.
    const timer = setTimeout(() => {
      if (nodeToSelect) select({ nodes: [nodeToSelect] });
      useView.setState({ nodeToSelect: undefined });
    }, 150);
    return () => clearTimeout(timer);
  }, [nodeToSelect]);
  return null;
}
