/** What the editor shows of a flow, as opposed to what the flow is. */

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
  arrivingAt?: string;
  reveal?: { line: number };
  dialog?: "deploy" | "versions" | "settings" | "delete" | "shortcuts";
}

export const NOTHING: Selection = { nodes: [], edges: [] };

export const useView = create<View>(() => ({
  panel: "nodes",
  selection: NOTHING,
  inspectorTab: "settings",
  runId: null,
}));

export const select = (selection: Partial<Selection>) =>
  useView.setState({ selection: { ...NOTHING, ...selection } });

export const showDialog = (dialog?: View["dialog"]) => useView.setState({ dialog });
export const closeDialog = () => showDialog();

/** The router decodes an address only in part, and would leave the `%26` of "R&D". */
export function openFlow(): string | undefined {
  const id = /^#\/flows\/([^/]+)/.exec(location.hash)?.[1];
  return id && decodeURIComponent(id);
}

export function openNode({ flow, node }: { flow: string; node?: string }) {
  useView.setState({ arrivingAt: node });
  location.hash = `/flows/${encodeURIComponent(flow)}`;
}
