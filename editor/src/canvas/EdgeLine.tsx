import { Popover } from "@mantine/core";
import {
  BaseEdge,
  type Edge,
  EdgeLabelRenderer,
  type EdgeProps,
  getBezierPath,
  getSmoothStepPath,
} from "@xyflow/react";
import { Braces, Plus, Sparkles } from "lucide-react";
import { createContext, memo, type ReactNode, use } from "react";
import { edgeKey, useHighlights } from "./highlights";
import { isAttachment } from "./layout";

export type LineData = { index: number; type: string; port: string; label: string; hasProblem: boolean };
export type Line = Edge<LineData, "line">;

export interface EdgeTools {
  /** The edge whose editor is open. */
  open?: number;
  editor?: (index: number) => ReactNode;
  select: (index: number) => void;
}

export const EdgeToolsContext = createContext<EdgeTools>({ select: () => {} });

export const EdgeLine = memo((props: EdgeProps<Line>) => {
  const { source, target, markerEnd, sourceX, sourceY, targetX, targetY, sourcePosition, targetPosition } =
    props;
  const data = props.data as LineData;
  const isTaken = useHighlights(
    ({ edges, nodes }) =>
      edges.has(edgeKey(source, data.port, target)) ||
      (data.type === "stepForward" && edges.has(edgeKey(source, data.port)) && nodes.has(target)),
  );
  const ends = { sourceX, sourceY, targetX, targetY, sourcePosition, targetPosition };
  const goesBack = !isAttachment(data) && targetX < sourceX - 40;
  // An edge back along its own row would run behind the nodes, so it goes round them.
  const around = sourceY > targetY ? sourceY + 88 : sourceY - 64;
  const centerY = Math.abs(targetY - sourceY) < 160 ? around : undefined;
  const [path, x, y] = goesBack
    ? getSmoothStepPath({ ...ends, borderRadius: 14, offset: 22, centerY })
    : getBezierPath(ends);
  return (
    <>
      <BaseEdge
        path={path}
        markerEnd={markerEnd}
        className="edge"
        data-type={data.type}
        data-port={data.port}
        data-taken={isTaken || undefined}
        data-wrong={data.hasProblem || undefined}
      />
      {(data.label || data.hasProblem || props.selected) && <Label data={data} x={x} y={y} />}
    </>
  );
});

function Label({ data, x, y }: { data: LineData; x: number; y: number }) {
  const { open, editor, select } = use(EdgeToolsContext);
  const Icon = data.type === "promptCondition" ? Sparkles : data.type === "logicalCondition" ? Braces : Plus;
  if (!data.label && !editor) return null;
  const button = (
    <button
      type="button"
      className="edge-label nodrag nopan"
      data-wrong={data.hasProblem || undefined}
      data-open={open === data.index || undefined}
      title={data.label}
      aria-label={data.label || "Edit this edge"}
      style={{ transform: `translate(-50%, -50%) translate(${x}px, ${y}px)` }}
      onClick={() => select(data.index)}
    >
      <Icon size={11} />
      {data.label && <span className="clipped">{data.label}</span>}
    </button>
  );
  return (
    <EdgeLabelRenderer>
      {editor && open === data.index ? (
        <Popover opened width={340} shadow="md" radius={10} withArrow zIndex={150} hideDetached={false}>
          <Popover.Target>{button}</Popover.Target>
          {/* React would pass the editor's keys on to the edge, for which Enter and Space mean "select". */}
          <Popover.Dropdown p="sm" onKeyDown={(event) => event.key !== "Escape" && event.stopPropagation()}>
            {editor(data.index)}
          </Popover.Dropdown>
        </Popover>
      ) : (
        button
      )}
    </EdgeLabelRenderer>
  );
}
