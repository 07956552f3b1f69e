/** Highlights a run's path on the canvas. Each node subscribes to its own entry, so only changed nodes render. */

import { create } from "zustand";
import type { FlowDiagram, RunTrace } from "../api/types";
import type { Tone } from "../ui/components";
import { duration, pluralize } from "../ui/format";
import { END } from "./layout";

export interface NodeHighlight {
  state: "running" | "done" | "failed" | "held";
  note?: string;
}

export interface Highlights {
  nodes: Map<string, NodeHighlight>;
  /** The edges that the run took, by `edgeKey`. */
  edges: Set<string>;
}

/** A line under a node, such as its broker's status. */
export interface StatusLine {
  tone: Tone;
  text: string;
}

export const NO_HIGHLIGHTS: Highlights = { nodes: new Map(), edges: new Set() };
export const useHighlights = create<Highlights>(() => NO_HIGHLIGHTS);
export const useStatusLines = create<{ nodes: Map<string, StatusLine> }>(() => ({ nodes: new Map() }));

/** Without a target, it stands for every edge of an output whose edges all fire. */
export const edgeKey = (source: string, port: string, target = "") => `${source}/${port}/${target}`;

export function highlightsOf(
  run: RunTrace,
  flow: string,
  diagram: FlowDiagram | undefined,
  held: [node: string, note: string][],
): Highlights {
  const nodes = new Map<string, NodeHighlight>();
  const edges = new Set<string>();
  const totals = new Map<string, { visits: number; seconds: number }>();
  for (const step of run.steps.filter((each) => each.flow === flow)) {
    if (step.kind === "route") edges.add(edgeKey(step.node, step.port ?? "main", step.to ?? ""));
    else if (step.port) edges.add(edgeKey(step.node, step.port));
    if (step.to === END) nodes.set(END, { state: "done" });
    // A node that waited for the user has only its choice of edge in this run.
    if (step.kind !== "step" && !step.error && nodes.has(step.node)) continue;
    const before = totals.get(step.node) ?? { visits: 0, seconds: 0 };
    const total = { visits: before.visits + 1, seconds: before.seconds + step.seconds };
    totals.set(step.node, total);
    const note = (total.visits > 1 ? `${total.visits} × · ` : "") + duration(total.seconds);
    nodes.set(step.node, { state: step.error || step.port === "error" ? "failed" : "done", note });
  }
  for (const { node, status, step } of run.effects) {
    if (!step.includes(`${flow}/${node}#`)) continue;
    if (status === "running" && run.status === "running") nodes.set(node, { state: "running" });
    if (status === "uncertain") nodes.set(node, { state: "held", note: "Uncertain" });
  }
  // A Python tool's calls are effects of the agent that it is attached to.
  const calls = Map.groupBy(run.effects, ({ node, name }) => `${node}/${name}`);
  for (const { source, target } of diagram?.edges.filter(({ type }) => type === "tool") ?? []) {
    const tool = diagram?.nodes.find(({ name }) => name === source)?.settings.toolName;
    const own = calls.get(`${target}/${tool}`);
    const state = own?.some(({ status }) => status === "failed") ? "failed" : "done";
    if (own && !nodes.has(source)) nodes.set(source, { state, note: pluralize(own.length, "call") });
  }
  for (const [node, note] of held) nodes.set(node, { state: "held", note });
  return { nodes, edges };
}
