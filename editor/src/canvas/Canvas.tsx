import "@xyflow/react/dist/style.css";
import "./canvas.css";
import { useComputedColorScheme } from "@mantine/core";
import { Background, Panel, ReactFlow, type ReactFlowProps, useReactFlow } from "@xyflow/react";
import { Maximize, Minus, Plus } from "lucide-react";
import { type ReactNode, useEffect, useEffectEvent, useLayoutEffect, useMemo, useRef, useState } from "react";
import { useCatalog } from "../api/queries";
import type { FlowDiagram, Point } from "../api/types";
import type { Selection } from "../flow/view";
import { IconButton } from "../ui/components";
import { EdgeLine, EdgeToolsContext, type Line } from "./EdgeLine";
import { cardsOf, linesOf } from "./elements";
import { NODE_HEIGHT, NODE_WIDTH } from "./layout";
import { type Card, NodeCard } from "./NodeCard";

const NODE_TYPES = { card: NodeCard };
const EDGE_TYPES = { line: EdgeLine };
const GRID: [number, number] = [8, 8];
const MULTI_SELECT_KEYS = ["Meta", "Control"];
const READABLE_ZOOM = 0.7;
export const FIT = { padding: "36px", maxZoom: 1 } as const;

interface Props extends Pick<ReactFlowProps<Card, Line>, "onConnectEnd" | "onNodeDoubleClick"> {
  diagram: FlowDiagram;
  positions: Record<string, Point>;
  selection: Selection;
  onSelect: (selection: Selection) => void;
  /** Without it, the canvas is read-only. */
  onMove?: (positions: Record<string, Point>) => void;
  edgeEditor?: (index: number) => ReactNode;
  tools?: ReactNode;
}

export function Canvas({
  diagram,
  positions,
  selection,
  onSelect,
  onMove,
  edgeEditor,
  tools,
  ...handlers
}: Props) {
  const { types } = useCatalog();
  const flow = useReactFlow<Card, Line>();
  const scheme = useComputedColorScheme("light", { getInitialValueInEffect: false });
  const [cards, setCards] = useState(() => cardsOf(diagram, types, positions, []));
  const [lines, setLines] = useState(() => linesOf(diagram, []));
  const [fitsAtFirst] = useState(cards.length > 0);
  const frame = useRef<HTMLDivElement>(null);
  const chosen = useRef(selection);

  useLayoutEffect(() => {
    chosen.current = selection;
    const [nodes, edges] = [new Set(selection.nodes), new Set(selection.edges.map(String))];
    setCards((earlier) => withSelection(earlier, nodes));
    setLines((earlier) => withSelection(earlier, edges));
  }, [selection]);

  useLayoutEffect(() => {
    setCards((earlier) =>
      withSelection(cardsOf(diagram, types, positions, earlier), new Set(chosen.current.nodes)),
    );
    setLines((earlier) =>
      withSelection(linesOf(diagram, earlier), new Set(chosen.current.edges.map(String))),
    );
  }, [diagram, types, positions]);

  const only = selection.nodes.length + selection.edges.length === 1 ? selection : undefined;
  const bringIntoView = useEffectEvent((name?: string) => {
    const [place, box] = [
      name === undefined ? undefined : positions[name],
      frame.current?.getBoundingClientRect(),
    ];
    if (!place || !box) return;
    const { x, y, zoom } = flow.getViewport();
    const shift = (start: number, size: number, room: number) =>
      Math.max(24 - start, 0) || Math.min(room - 24 - start - size * zoom, 0);
    const right = shift(place[0] * zoom + x, NODE_WIDTH, box.width);
    const down = shift(place[1] * zoom + y, NODE_HEIGHT, box.height);
    if (right || down)
      flow.setViewport({ x: x + right, y: y + down, zoom }, { duration: 200, interpolate: "linear" });
  });
  useEffect(() => bringIntoView(only?.nodes[0]), [only]);

  // If a panel opens over a flow that was fully visible, zoom to fit again, provided that it stays readable.
  const onNarrowing = useEffectEvent((before: number, width: number) => {
    const { x, zoom } = flow.getViewport();
    const bounds = flow.getNodesBounds(flow.getNodes());
    const [left, right] = [bounds.x * zoom + x, (bounds.x + bounds.width) * zoom + x];
    const staysReadable = width / bounds.width > READABLE_ZOOM;
    if (left >= 0 && right <= before && right > width && staysReadable)
      flow.fitView({ ...FIT, duration: 200 });
  });
  useEffect(() => {
    let before = 0;
    const observer = new ResizeObserver(([entry]) => {
      const width = entry?.contentRect.width ?? 0;
      if (width < before) onNarrowing(before, width);
      before = width;
    });
    if (frame.current) observer.observe(frame.current);
    return () => observer.disconnect();
  }, []);

  const openEdge = only?.edges[0];
  const edgeTools = useMemo(
    () => ({
      open: openEdge,
      editor: edgeEditor,
      select: (index: number) => onSelect({ nodes: [], edges: [index] }),
    }),
    [openEdge, edgeEditor, onSelect],
  );

  /** Memoized, or every node would render again at each step of a drag. */
  const own = useMemo(() => {
    function choose<K extends keyof Selection>(kind: K, id: Selection[K][number], isSelected: boolean) {
      const others = (chosen.current[kind] as unknown[]).filter((each) => each !== id);
      chosen.current = { ...chosen.current, [kind]: isSelected ? [...others, id] : others };
    }
    const report = (moved: Card[]) =>
      onMove?.(Object.fromEntries(moved.map(({ id, position }) => [id, [position.x, position.y]])));
    return {
      onNodesChange(changes) {
        setCards((earlier) => changes.applyTo(earlier));
        const before = chosen.current;
        for (const change of changes)
          if (change.type === "select") choose("nodes", change.id, change.selected);
        if (chosen.current !== before) onSelect(chosen.current);
      },
      onEdgesChange(changes) {
        for (const change of changes)
          if (change.type === "select") choose("edges", +change.id, change.selected);
        onSelect(chosen.current);
      },
      onNodeDragStop: (_event, _card, moved) => report(moved),
      onSelectionDragStop: (_event, moved) => report(moved),
      onKeyUp({ key, target }) {
        const isOnNode = (target as Element).closest(".react-flow__node, .react-flow__nodesselection");
        if (key.startsWith("Arrow") && isOnNode) report(flow.getNodes().filter((card) => card.selected));
      },
    } satisfies ReactFlowProps<Card, Line>;
  }, [flow, onMove, onSelect]);

  return (
    <EdgeToolsContext value={edgeTools}>
      <ReactFlow
        {...handlers}
        {...own}
        ref={frame}
        nodes={cards}
        edges={lines}
        nodeTypes={NODE_TYPES}
        edgeTypes={EDGE_TYPES}
        className={onMove ? undefined : "read-only"}
        forceColorMode={scheme}
        nodesDraggable={!!onMove}
        nodesConnectable={!!onMove}
        selectNodesOnDrag={false}
        connectOnClick={false}
        elevateEdgesOnSelect={false}
        zoomOnDoubleClick={false}
        deleteKeyCode={null}
        multiSelectionKeyCode={MULTI_SELECT_KEYS}
        connectionRadius={24}
        snapToGrid
        snapGrid={GRID}
        minZoom={0.1}
        maxZoom={1.6}
        fitView={fitsAtFirst}
        fitViewOptions={FIT}
      >
        <Background gap={16} size={1.6} />
        <Panel position="bottom-left" className="canvas-tools">
          <IconButton label="Zoom out" icon={Minus} onClick={() => flow.zoomOut({ duration: 120 })} />
          <IconButton label="Zoom in" icon={Plus} onClick={() => flow.zoomIn({ duration: 120 })} />
          <IconButton
            label="Fit to view"
            icon={Maximize}
            onClick={() => flow.fitView({ ...FIT, duration: 200 })}
          />
          {tools}
        </Panel>
      </ReactFlow>
    </EdgeToolsContext>
  );
}

function withSelection<T extends Card | Line>(elements: T[], ids: Set<string>): T[] {
  return elements.map((each) =>
    !!each.selected === ids.has(each.id) ? each : { ...each, selected: !each.selected },
  );
}
