/** The view state of the flow editor: selection, panels and dialogs. None of it is saved in the flow. */

import { create } from "zustand";

export interface Selection {
  nodes: string[];
  edges: number[];
}

export type Panel = "nodes" | "yaml" | "chat" | "test";

interface View {
  panel: Panel;
  selection: Selection;
  inspectorTab: "settings" | "run";
  /** The run whose values the inspector and the previews show. */
  runId: string | null;
  /** A node to select once its flow has opened. */
  nodeToSelect?: string;
  reveal?: { line: number };
  dialog?: "deploy" | "versions" | "settings" | "delete" | "shortcuts";
}

export const EMPTY_SELECTION: Selection = { nodes: [], edges: [] };

export const useView = create<View>(() => ({
  panel: "nodes",
  selection: EMPTY_SELECTION,
  inspectorTab: "settings",
  runId: null,
}));

export const select = (selection: Partial<Selection>) =>
  useView.setState({ selection: { ...EMPTY_SELECTION, ...selection } });

export const showDialog = (dialog?: View["dialog"]) => useView.setState({ dialog });
export const closeDialog = () => showDialog();

/** The id of the open flow. The router decodes a URL only in part, and would leave the `%26` of "R&D". */
export function currentFlowId(): string | undefined {
  const id = /^#\/flows\/([^/]+)/.exec(location.hash)?.[1];
  return id && decodeURIComponent(id);
}

export function openNode({ flow, node }: { flow: string; node?: string }) {
  useView.setState({ nodeToSelect: node });
  location.hash = `/flows/${encodeURIComponent(flow)}`;
}
