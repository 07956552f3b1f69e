/** Converts a flow to React Flow's nodes and edges. Unchanged objects are reused, so they do not render again. */

import { MarkerType } from "@xyflow/react";
import { toJson, toText } from "../api/json";
import type { FlowDiagram, FlowEdge, FlowNode, NodeType, Point } from "../api/types";
import type { Line } from "./EdgeLine";
import { drawnNodes, END, isAttachment } from "./layout";
import { ATTACH, type Card, type CardData, INPUT, portHandle } from "./NodeCard";

type Types = Map<string, NodeType>;

/** A node's subtitle is the first of these settings that it has. */
const SUBTITLE_SETTINGS = [
  "path",
  "topic",
  "toolName",
  "targetNodeId",
  "cronExpression",
  "url",
  "model",
  "collection",
];
const ARROW = {
  type: MarkerType.Arrow,
  width: 22,
  height: 22,
  markerUnits: "userSpaceOnUse",
  strokeWidth: 1.4,
  color: "var(--arrow)",
};

export function cardsOf(
  diagram: FlowDiagram,
  types: Types,
  positions: Record<string, Point>,
  earlier: Card[],
): Card[] {
  const before = new Map(earlier.map((card) => [card.id, card]));
  const leaving = Map.groupBy(diagram.edges, (edge) => edge.source);
  const arriving = Map.groupBy(diagram.edges, (edge) => edge.target);
  const problems = Map.groupBy(diagram.problems, (problem) => problem.node);
  return drawnNodes(diagram).map((node) => {
    const type = types.get(node.type);
    const out = leaving.get(node.name) ?? [];
    const own = problems.get(node.name) ?? [];
    const problem = own.find(({ severity }) => severity === "error") ?? own[0];
    const data: CardData = {
      name: node.name,
      type: node.type,
      title: toText(node.settings.displayName ?? node.name),
      subtitle: subtitleOf(node, type),
      ports: [...new Set([...node.ports, ...out.filter((e) => !isAttachment(e)).map((edge) => edge.port)])],
      used: [...new Set([...out.map(sourceHandle), ...(arriving.get(node.name) ?? []).map(targetHandle)])],
      waits: node.settings.humanInTheLoop === true,
      jump: node.jump,
      problem: problem && { severity: problem.severity, message: problem.message },
      kind: type && {
        category: type.category,
        handles: type.handles,
        attachesAs: type.attachesAs,
        takesInput: type.takesInput,
        isTrigger: type.isTrigger,
      },
    };
    const old = before.get(node.name);
    const [x, y] = positions[node.name] ?? [0, 0];
    const stays = old && (old.dragging || (old.position.x === x && old.position.y === y));
    if (stays && toJson(old.data) === toJson(data)) return old;
    const position = stays ? old.position : { x, y };
    return {
      ...old,
      id: node.name,
      type: "card",
      position,
      data,
      ariaLabel: `${data.title}, ${data.subtitle}`,
    };
  });
}

export function linesOf(diagram: FlowDiagram, earlier: Line[]): Line[] {
  const before = new Map(earlier.map((line) => [line.id, line]));
  const wrong = new Set(diagram.problems.map((problem) => problem.edge));
  return diagram.edges.map((edge, index) => {
    const { source, target, type, port } = edge;
    const fallback = type.endsWith("Condition") ? "Set a condition" : "";
    const label = toText(edge.condition ?? edge.prompt ?? fallback);
    const data = { index, type, port, label, hasProblem: wrong.has(index) };
    const old = before.get(String(index));
    if (old?.source === source && old.target === target && toJson(old.data) === toJson(data)) return old;
    return {
      id: String(index),
      type: "line",
      selected: old?.selected,
      source,
      target,
      sourceHandle: sourceHandle(edge),
      targetHandle: targetHandle(edge),
      markerEnd: isAttachment(edge) ? undefined : ARROW,
      data,
    };
  });
}

const sourceHandle = (edge: FlowEdge) => (isAttachment(edge) ? ATTACH : portHandle(edge.port));
const targetHandle = (edge: FlowEdge) => (isAttachment(edge) ? edge.type : INPUT);

function subtitleOf({ name, type, settings }: FlowNode, known?: NodeType): string {
  if (name === END) return "";
  const key = SUBTITLE_SETTINGS.find((each) => typeof settings[each] === "string");
  if (!key) return known?.title ?? `Unknown type ${type}`;
  return key === "path" ? `/webhook/${String(settings.path).replace(/^\//, "")}` : String(settings[key]);
}
