/** Automatic layout: left to right, with a model above the node that it is attached to, and memory and tools below. */

import dagre from "@dagrejs/dagre";
import type { FlowDiagram, FlowEdge, FlowNode, Point } from "../api/types";

export const END = "__end__";
export const NODE_WIDTH = 200;
export const NODE_HEIGHT = 56;
const PORT_HEIGHT = 22;
const ROW = NODE_HEIGHT + 56;
/** A memory node is shifted left by this much, to be directly under its handle. */
const MEMORY_OFFSET = 56;
const LONGEST_ROW = 1500;
const ASPECT = 1.4;
const COLUMN = NODE_WIDTH + 24;

type Shape = Pick<FlowDiagram, "nodes" | "edges">;

/** In the order in which they stand on a node, from the left. */
const HANDLES = ["memory", "model", "knowledge", "tool"];

export const isAttachment = (edge: Pick<FlowEdge, "type">) => HANDLES.includes(edge.type);

/** A flow's nodes, and the end if an edge leads there. */
export function drawnNodes({ nodes, edges }: Shape): FlowNode[] {
  const end = { name: END, type: END, settings: { displayName: "End" }, ports: [], jump: null };
  return edges.some((edge) => edge.target === END) ? [...nodes, end] : nodes;
}

/** The saved positions. Nodes that have none are arranged below the rest. */
export function positionsOf(diagram: Shape & Pick<FlowDiagram, "layout">): Record<string, Point> {
  const nodes = drawnNodes(diagram);
  const unplaced = nodes.filter(({ name }) => !Object.hasOwn(diagram.layout, name));
  if (!unplaced.length) return diagram.layout;
  const saved = Object.values(diagram.layout);
  const left = saved.length ? Math.min(...saved.map(([x]) => x)) : 0;
  const top = saved.length ? Math.max(...saved.map(([, y]) => y)) + ROW : 0;
  const arranged = Object.entries(arrangeCached(unplaced, diagram.edges));
  return {
    ...diagram.layout,
    ...Object.fromEntries(arranged.map(([n, [x, y]]) => [n, [x + left, y + top]])),
  };
}

let latest: { shape: string; positions: Record<string, Point> } | undefined;

/** Cached, because most edits do not change the graph, and layout is the slowest part of rendering. */
function arrangeCached(nodes: FlowNode[], edges: FlowEdge[]) {
  const shape = JSON.stringify([nodes, edges], ["name", "ports", "source", "target", "type", "port"]);
  if (latest?.shape !== shape) latest = { shape, positions: arrange(nodes, edges) };
  return latest.positions;
}

export function arrange(nodes: FlowNode[], allEdges: FlowEdge[]): Record<string, Point> {
  const byName = new Map(nodes.map((node) => [node.name, node]));
  const edges = allEdges.filter(({ source, target }) => byName.has(source) && byName.has(target));
  const steps = edges.filter((edge) => !isAttachment(edge));
  const attachments = edges
    .filter(isAttachment)
    .toSorted((a, b) => HANDLES.indexOf(a.type) - HANDLES.indexOf(b.type));
  const inSteps = new Set(steps.flatMap(({ source, target }) => [source, target]));
  const attached = new Set(attachments.map((edge) => edge.source));
  const taken = new Set<string>();

  /** The positions of a node and everything attached to it, relative to that node. */
  function cluster(name: string): [string, Point][] {
    taken.add(name);
    const positions: [string, Point][] = [[name, [0, 0]]];
    const below: [string, Point][] = [];
    const memoryFirst = attachments.filter(({ target }) => target === name);
    for (const { source, type } of memoryFirst) {
      if (inSteps.has(source) || taken.has(source)) continue;
      const inner = cluster(source);
      const isMemory = attachments.some((edge) => edge.source === name && edge.type === "memory");
      if (type === "model") positions.push(...shifted(inner, isMemory ? [-COLUMN - 24, 0] : [0, -ROW]));
      else {
        const { left, top } = bounds(inner);
        below.push(...shifted(inner, [(below.length ? bounds(below).right + 24 : 0) - left, -top]));
      }
    }
    if (!below.length) return positions;
    const offset = memoryFirst.every(({ type }) => type !== "tool") ? -MEMORY_OFFSET : 0;
    return [...positions, ...shifted(below, [(NODE_WIDTH - bounds(below).right) / 2 + offset, ROW + 8])];
  }

  const graph = new dagre.graphlib.Graph({ multigraph: true });
  graph.setGraph({ rankdir: "LR", ranksep: MEMORY_OFFSET + 8, nodesep: 32 });
  const ids = new Map(nodes.map(({ name }, index) => [name, `n${index}`]));
  const hostsFirst = nodes.toSorted((a, b) => Number(attached.has(a.name)) - Number(attached.has(b.name)));
  const clusters = new Map<string, [string, Point][]>();
  for (const { name, ports } of hostsFirst) {
    if (taken.has(name)) continue;
    const positions = cluster(name);
    const { left, right, top, bottom } = bounds(positions);
    const own = NODE_HEIGHT / 2 + ports.filter((port) => port !== "main").length * PORT_HEIGHT;
    // The box is centred on its host, so that the line through the hosts stays straight.
    const height = 2 * Math.max(own, NODE_HEIGHT / 2 - top, bottom - NODE_HEIGHT / 2);
    const width = 2 * Math.max(NODE_WIDTH / 2 - left - MEMORY_OFFSET, right - NODE_WIDTH / 2);
    graph.setNode(ids.get(name) as string, { width, height });
    clusters.set(name, positions);
  }
  // Dagre stacks later edges higher, and keeps heavier ones straighter.
  steps.toReversed().forEach(({ source, target, type, port }, index) => {
    const label = type === "stepForward" ? {} : { width: 130, height: 24, labelpos: "c" as const };
    if (source !== target)
      graph.setEdge(
        ids.get(source) as string,
        ids.get(target) as string,
        { ...label, weight: port === "main" ? 4 : 1 },
        `${index}`,
      );
  });
  dagre.layout(graph);

  const placed = [...clusters].map(([name, positions]) => {
    const { x, y } = graph.node(ids.get(name) as string);
    return shifted(positions, [x, y]);
  });
  return Object.fromEntries(inRows(placed, steps));
}

/** Breaks a long flow into rows, like a line of text, where few edges cross. Otherwise it would be too small to read. */
function inRows(clusters: [string, Point][][], steps: FlowEdge[]): [string, Point][] {
  const whole = bounds(clusters.flat());
  const width = whole.right - whole.left;
  const rows =
    width < LONGEST_ROW ? 1 : Math.round(Math.sqrt(width / (whole.bottom - whole.top + ROW) / ASPECT));
  const columnOf = new Map(
    clusters.flatMap((positions) => positions.map(([name]) => [name, positions[0]?.[1][0] ?? 0])),
  );
  const isBefore = (name: string, column: number) => (columnOf.get(name) ?? 0) < column;
  const cuts = [-Infinity];
  for (let row = 1; row < rows; row++) {
    const even = whole.left + (width * row) / rows;
    const cost = (column: number) =>
      Math.abs(column - even) / COLUMN +
      steps.filter(({ source, target }) => isBefore(source, column) !== isBefore(target, column)).length;
    const near = [...new Set(columnOf.values())].filter((column) => Math.abs(column - even) < 2 * COLUMN);
    cuts.push(...near.sort((a, b) => cost(a) - cost(b)).slice(0, 1));
  }
  const all: [string, Point][] = [];
  for (const [index, cut] of cuts.sort((a, b) => a - b).entries()) {
    const row = clusters
      .flat()
      .filter(([name]) => !isBefore(name, cut) && isBefore(name, cuts[index + 1] ?? Infinity));
    const { left, top } = bounds(row);
    all.push(...shifted(row, [-left, (all.length ? bounds(all).bottom + 1.5 * ROW : 0) - top]));
  }
  return all;
}

function shifted(positions: [string, Point][], [right, down]: Point): [string, Point][] {
  return positions.map(([name, [x, y]]) => [name, [Math.round(x + right), Math.round(y + down)]]);
}

function bounds(positions: [string, Point][]) {
  const [xs, ys] = [positions.map(([, [x]]) => x), positions.map(([, [, y]]) => y)];
  return {
    left: Math.min(...xs),
    top: Math.min(...ys),
    right: Math.max(...xs) + NODE_WIDTH,
    bottom: Math.max(...ys) + NODE_HEIGHT,
  };
}
