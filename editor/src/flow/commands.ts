/** The editing commands of the canvas, shared by the mouse, the keyboard and the buttons. */

import { toJson } from "../api/json";
import type { Connect, Edit, FlowDetail, FlowEdge, NodeType, Point } from "../api/types";
import { END, isAttachment, NODE_HEIGHT, NODE_WIDTH, positionsOf } from "../canvas/layout";
import { toYaml } from "../forms/schema";
import type { Draft } from "./draft";
import { type Selection, select, useView } from "./view";

type Types = Map<string, NodeType>;

/** Also saves the automatic positions of the other nodes, or they would be laid out again and jump. */
export function moveEdits(flow: FlowDetail, positions: Record<string, Point> = {}): Edit[] {
  const unsaved = Object.entries(positionsOf(flow)).filter(([name]) => !Object.hasOwn(flow.layout, name));
  const all = { ...Object.fromEntries(unsaved), ...positions };
  return Object.keys(all).length ? [{ op: "move", places: all }] : [];
}

/** Adds the nodes in a piece of YAML, selects them, and returns their names. */
export async function add(draft: Draft, yaml: string, at: Point, origin?: string): Promise<string[]> {
  let count = 0;
  const isSaved = await draft.edit((flow) => {
    count = flow.nodes.length;
    return [
      ...moveEdits(flow),
      { op: "add", yaml, at: [Math.round(at[0] / 8) * 8, Math.round(at[1] / 8) * 8] },
    ];
  }, origin);
  const nodes = isSaved ? (draft.flow?.nodes.slice(count).map(({ name }) => name) ?? []) : [];
  if (nodes.length) {
    select({ nodes });
    useView.setState({ inspectorTab: "settings" });
  }
  return nodes;
}

export const newNodeYaml = (type: string) => toYaml({ nodes: [{ type, name: type }] });

/** Adds a node beside the selected one and connects them, if they fit. Otherwise it goes near `centre`. */
export async function addBeside(draft: Draft, type: NodeType, types: Types, centre: Point) {
  await draft.flush();
  const flow = draft.flow as FlowDetail;
  const positions = positionsOf(flow);
  const chosen = useView.getState().selection.nodes;
  const host = chosen.length === 1 ? flow.nodes.find(({ name }) => name === chosen[0]) : undefined;
  const hostType = types.get(host?.type ?? "");
  const [x, y] = (host && positions[host.name]) ?? centre;
  const handle = type.attachesAs;
  const attaches = handle && hostType?.handles.includes(handle) && (handle !== "tool" || !type.takesInput);
  let at = centre;
  let connect: ((name: string) => Edit) | undefined;
  if (host && attaches) {
    at = handle === "model" ? [x, y - 112] : [x + (handle === "memory" ? -56 : 168), y + 120];
    connect = (source) => ({ op: "connect", source, target: host.name, type: handle });
  } else if (host && type.isTrigger && hostType?.takesInput && !hostType.isTrigger) {
    at = [x - NODE_WIDTH - 56, y];
    connect = (source) => ({ op: "connect", source, target: host.name });
  } else if (host?.ports.includes("main") && type.takesInput && !type.isTrigger) {
    at = [x + NODE_WIDTH + 56, y];
    connect = (target) => ({ op: "connect", source: host.name, target });
  }
  const origin = `add-${performance.now()}`;
  const [name] = await add(draft, newNodeYaml(type.type), freeSpot(at, positions), origin);
  if (name && connect) await draft.edit([connect(name)], origin);
}

function freeSpot([x, y]: Point, positions: Record<string, Point>): Point {
  const isTaken = Object.values(positions).some(
    ([left, top]) => Math.abs(left - x) < NODE_WIDTH + 8 && Math.abs(top - y) < NODE_HEIGHT + 24,
  );
  return isTaken ? freeSpot([x, y + 40], positions) : [x, y];
}

export async function connect(draft: Draft, edge: Omit<Connect, "op">) {
  const edges = (await draft.edit([{ op: "connect", ...edge }])) ? (draft.flow?.edges ?? []) : [];
  if (edges.at(-1)?.type.endsWith("Condition")) select({ edges: [edges.length - 1] });
}

export function remove(draft: Draft, { nodes, edges }: Selection) {
  if (!nodes.length && !edges.length) return;
  const seen = draft.flow?.edges ?? [];
  draft.flush();
  select({});
  draft.edit(() => [
    {
      op: "remove",
      nodes: nodes.map((name) => draft.currentName(name)),
      edges: edges.map((index) => currentEdgeIndex(draft, seen, index)).filter((index) => index >= 0),
    },
  ]);
}

/** The current index of `seen[index]`, which saves that were pending may have changed. -1 if it was removed. */
export function currentEdgeIndex(draft: Draft, seen: FlowEdge[], index: number): number {
  const now = draft.flow?.edges ?? [];
  const ends = ({ source, target, port }: FlowEdge) =>
    toJson([draft.currentName(source), draft.currentName(target), port]);
  const meant = seen[index];
  if (!meant) return -1;
  const parallel = (edges: FlowEdge[]) => edges.filter((edge) => ends(edge) === ends(meant));
  const [before, after] = [parallel(seen), parallel(now)];
  const found =
    before.length === after.length
      ? after[before.indexOf(meant)]
      : after.find(({ condition, prompt }) => condition === meant.condition && prompt === meant.prompt);
  return found ? now.indexOf(found) : -1;
}

/** Nodes with the edges between them, in the form of a flow file. */
export function copy(flow: FlowDetail, names: string[]): string {
  const positions = positionsOf(flow);
  const chosen = new Set(names);
  const edges = flow.edges
    .filter(({ source, target }) => chosen.has(source) && (chosen.has(target) || target === END))
    .map(({ source, target, type, port, condition, prompt }) => ({
      source,
      target,
      ...(type !== "stepForward" && { type }),
      ...(port !== "main" && !isAttachment({ type }) && { port }),
      ...(condition != null && { condition }),
      ...(prompt != null && { prompt }),
    }));
  return toYaml({
    nodes: flow.nodes.filter(({ name }) => chosen.has(name)).map(({ settings }) => settings),
    ...(edges.length > 0 && { edges }),
    layout: Object.fromEntries(names.map((name) => [name, positions[name]])),
  });
}

export async function duplicate(draft: Draft, names: string[]) {
  await draft.flush();
  const flow = draft.flow as FlowDetail;
  const positions = positionsOf(flow);
  const own = names.map((name): Point => positions[name] ?? [0, 0]);
  const below: Point = [Math.min(...own.map(([x]) => x)), Math.max(...own.map(([, y]) => y))];
  if (names.length) await add(draft, copy(flow, names), freeSpot(below, positions));
}
