import { Handle, type Node, type NodeProps, Position, useUpdateNodeInternals } from "@xyflow/react";
import {
  ArrowUpRight,
  Check,
  CircleAlert,
  LoaderCircle,
  Pause,
  TriangleAlert,
  UserRound,
  X,
} from "lucide-react";
import { memo, useEffect, useRef } from "react";
import type { FlowNode, NodeType } from "../api/types";
import { openNode } from "../flow/view";
import { useHighlights, useStatusLines } from "./highlights";
import { END } from "./layout";
import { NodeIcon } from "./NodeIcon";

export type CardData = {
  name: string;
  type: string;
  title: string;
  subtitle: string;
  ports: string[];
  /** The handles that edges use. */
  used: string[];
  waits: boolean;
  jump: FlowNode["jump"];
  problem?: { severity: string; message: string };
  kind?: Pick<NodeType, "category" | "handles" | "attachesAs" | "takesInput" | "isTrigger">;
};
export type Card = Node<CardData, "card">;

/** Handle ids. A source's is `out:` and its port, and a target's is the type of the edges that it takes. */
export const ATTACH = "attach";
export const INPUT = "stepForward";
export const portHandle = (port: string) => `out:${port}`;

const HANDLE_LABELS = { memory: "Memory", model: "Model", knowledge: "Knowledge", tool: "Tools" };
const HIGHLIGHT_ICONS = { running: LoaderCircle, done: Check, failed: X, held: Pause };

export const NodeCard = memo(({ id, data }: NodeProps<Card>) => {
  const { name, kind, used, problem, jump } = data;
  const highlight = useHighlights((highlights) => highlights.nodes.get(name));
  const statusLine = useStatusLines((statusLines) => statusLines.nodes.get(name));
  const isOnlyAttached =
    used.includes(ATTACH) && !used.some((each) => each === INPUT || each.startsWith("out:"));
  const extraPorts = isOnlyAttached ? [] : data.ports.filter((port) => port !== "main");
  const takesInput = kind?.takesInput ?? true;
  useRemeasuring(id, [data.type, extraPorts, data.ports, kind?.handles].join());

  const handle = (type: "source" | "target", handleId: string, position: Position, more: object = {}) => (
    <Handle
      id={handleId}
      type={type}
      position={position}
      data-used={used.includes(handleId) || undefined}
      {...more}
    />
  );
  const HighlightIcon = highlight && HIGHLIGHT_ICONS[highlight.state];
  const ProblemIcon = problem?.severity === "error" ? CircleAlert : TriangleAlert;
  return (
    <div
      className="node"
      data-state={highlight?.state}
      data-problem={problem?.severity}
      data-end={name === END}
    >
      <div className="node-head">
        <NodeIcon type={data.type} category={kind?.category} />
        <div className="node-text">
          <div className="node-title clipped" title={data.title}>
            {data.title}
          </div>
          <div className="node-subtitle clipped">{data.subtitle}</div>
        </div>
        {data.waits && (
          <UserRound size={14} role="img" aria-label="Waits for the user" className="node-flag" />
        )}
        {jump && (
          <button
            type="button"
            className="node-jump nodrag"
            aria-label={`Open ${jump.node}`}
            title={`Open ${jump.node}`}
            onClick={(event) => {
              event.stopPropagation();
              openNode(jump);
            }}
          >
            <ArrowUpRight size={14} />
          </button>
        )}
        {takesInput &&
          handle("target", INPUT, Position.Left, {
            title: "Input",
            "data-quiet": kind?.isTrigger || isOnlyAttached,
          })}
        {data.ports.includes("main") &&
          handle("source", portHandle("main"), Position.Right, {
            title: "Output",
            "data-quiet": isOnlyAttached,
          })}
      </div>
      {extraPorts.map((port) => (
        <div key={port} className="node-port" data-port={port}>
          {port}
          {handle("source", portHandle(port), Position.Right)}
        </div>
      ))}
      {statusLine && (
        <div className="node-reading" data-tone={statusLine.tone} title={statusLine.text}>
          <span className="clipped">{statusLine.text}</span>
        </div>
      )}
      {data.ports.length > 0 &&
        !extraPorts.includes("error") &&
        handle("source", portHandle("error"), Position.Bottom, {
          className: "handle-error",
          "data-quiet": true,
          "data-label": "Error",
        })}
      {kind?.handles.map((takes) => (
        <span key={takes}>
          {handle(
            "target",
            takes,
            takes !== "model" ? Position.Bottom : takesInput ? Position.Top : Position.Left,
            {
              className: `diamond takes-${takes}`,
              "data-label": HANDLE_LABELS[takes],
              "data-quiet": !takesInput,
            },
          )}
        </span>
      ))}
      {kind?.attachesAs &&
        handle("source", ATTACH, kind.attachesAs === "model" ? Position.Bottom : Position.Top, {
          className: `diamond gives-${kind.attachesAs}`,
          title: `Attach as ${kind.attachesAs === "knowledge" ? "knowledge, or as a tool" : `a ${kind.attachesAs}`}`,
          "data-aside": takesInput && kind.handles.includes("model"),
          "data-quiet": kind.attachesAs === "tool" && takesInput,
        })}
      {HighlightIcon && (
        <span className="node-mark">
          <HighlightIcon size={11} strokeWidth={3} role="img" aria-label={highlight.state} />
          {highlight.note}
        </span>
      )}
      {problem && !HighlightIcon && (
        <span className="node-problem" title={problem.message}>
          <ProblemIcon size={13} role="img" aria-label={problem.severity} />
        </span>
      )}
    </div>
  );
});

/** React Flow measures handles once, and must be told when they change. */
function useRemeasuring(id: string, handles: string) {
  const update = useUpdateNodeInternals();
  const measured = useRef(handles);
  useEffect(() => {
    if (measured.current !== handles) update(id);
    measured.current = handles;
  }, [id, handles, update]);
}
