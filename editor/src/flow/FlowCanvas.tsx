import { Button, Popover, Text } from "@mantine/core";
import { useHotkeys, useWindowEvent } from "@mantine/hooks";
import { type FinalConnectionState, useReactFlow } from "@xyflow/react";
import { FileWarning, MousePointerClick, Network } from "lucide-react";
import { useCallback, useMemo, useRef, useState } from "react";
import { showError, useCatalog } from "../api/queries";
import type { Connect, FlowDetail, FlowProblem, Point } from "../api/types";
import { Canvas, FIT } from "../canvas/Canvas";
import { arrange, drawnNodes, NODE_HEIGHT, NODE_WIDTH, positionsOf } from "../canvas/layout";
import { ATTACH, type Card, INPUT } from "../canvas/NodeCard";
import { Empty, IconButton, Tag } from "../ui/components";
import { pluralize } from "../ui/format";
import { add, connect, copy, duplicate, moveEdits, newNodeYaml, remove } from "./commands";
import { useDraft, useFlow } from "./draft";
import { EdgeEditor } from "./EdgeEditor";
import { DRAGGED_TYPE } from "./Palette";
import { openNode, select, showDialog, useView } from "./view";

const edgeEditor = (index: number) => <EdgeEditor key={index} index={index} />;
const openJump = (_: unknown, { data }: Card) => data.jump && openNode(data.jump);

export function FlowCanvas() {
  const draft = useDraft();
  const flow = useFlow();
  const { types } = useCatalog();
  const view = useReactFlow();
  const selection = useView((state) => state.selection);
  const pointer = useRef({ x: innerWidth / 2, y: innerHeight / 2 });
  // A node stays where it was dropped, even if the reply to an earlier change arrives first.
  const [dropped, setDropped] = useState<Record<string, Point>[]>([]);
  const saved = useMemo(() => positionsOf(flow), [flow]);
  const positions = useMemo(() => Object.assign({}, saved, ...dropped), [saved, dropped]);

  const move = useCallback(
    async (moved: Record<string, Point>) => {
      setDropped((earlier) => [...earlier, moved]);
      await draft.edit((current) => moveEdits(current, moved));
      setDropped((earlier) => earlier.slice(1));
    },
    [draft],
  );

  const onConnectEnd = useCallback(
    (event: MouseEvent | TouchEvent, { fromHandle, toHandle }: FinalConnectionState) => {
      const { clientX, clientY } = "changedTouches" in event ? (event.changedTouches[0] as Touch) : event;
      const under = document.elementFromPoint(clientX, clientY)?.closest<HTMLElement>(".react-flow__node");
      const other = toHandle?.nodeId ?? under?.dataset.id;
      if (!fromHandle || !other || other === fromHandle.nodeId) return;
      if (toHandle?.type === fromHandle.type) {
        return showError(
          `Both ends are ${toHandle.type === "source" ? "outputs" : "inputs"}. Join an output to an input.`,
        );
      }
      // If the edge is dropped on a node and not on a handle, use the handle that fits.
      const loose = { nodeId: other, id: undefined, ...toHandle };
      const [from, to] = fromHandle.type === "source" ? [fromHandle, loose] : [loose, fromHandle];
      const kind = types.get(draft.flow?.nodes.find(({ name }) => name === from.nodeId)?.type ?? "");
      const attachesAs = from.id === ATTACH ? kind?.attachesAs : undefined;
      if (attachesAs && to.id === INPUT) {
        return showError(`${kind?.title} attaches to a ${attachesAs} diamond. The main input is for data.`);
      }
      const type = (to.id ?? attachesAs ?? INPUT) as Connect["type"];
      const port = type === INPUT ? from.id?.slice("out:".length) : undefined;
      connect(draft, { source: from.nodeId, target: to.nodeId, type, port });
    },
    [draft, types],
  );

  function positionAt(point: { x: number; y: number }): Point {
    const { x, y } = view.screenToFlowPosition(point);
    return [x - NODE_WIDTH / 2, y - NODE_HEIGHT / 2];
  }

  async function autoLayout() {
    await move(arrange(drawnNodes(flow), flow.edges));
    view.fitView({ ...FIT, duration: 200 });
  }

  const focus = (id: string) => setTimeout(() => document.getElementById(id)?.focus());
  const keys: [string, () => unknown][] = [
    ["mod+Z", draft.undo],
    ["mod+shift+Z", draft.redo],
    ["mod+Y", draft.redo],
    ["mod+A", () => select({ nodes: flow.nodes.map(({ name }) => name) })],
    ["mod+D", () => duplicate(draft, selection.nodes)],
    ["Delete", () => remove(draft, selection)],
    ["Backspace", () => remove(draft, selection)],
    ["Escape", () => select({})],
    ["F2", () => [useView.setState({ inspectorTab: "settings" }), focus("node-name")]],
    ["N", () => [useView.setState({ panel: "nodes" }), focus("node-search")]],
    ["F", () => view.fitView({ ...FIT, duration: 200 })],
    ["L", autoLayout],
  ];
  const isOverlayOpen = () => !!document.querySelector("[aria-modal=true], [role=menu]");
  useHotkeys(
    keys.map(([key, act]) => [
      key,
      (event) => {
        if (isOverlayOpen()) return;
        event.preventDefault();
        act();
      },
      { preventDefault: false },
    ]),
  );
  useHotkeys([["mod+S", () => !isOverlayOpen() && showDialog("deploy")]], [], true);

  function onClipboard(event: ClipboardEvent) {
    const isTyping = document.activeElement?.closest("input, textarea, [contenteditable=true]");
    if (isTyping || isOverlayOpen()) return;
    if (event.type === "paste") {
      const text = event.clipboardData?.getData("text/plain");
      if (text) add(draft, text, positionAt(pointer.current));
    } else if (selection.nodes.length && !getSelection()?.toString()) {
      event.clipboardData?.setData("text/plain", copy(flow, selection.nodes));
      event.preventDefault();
      if (event.type === "cut") remove(draft, selection);
    }
  }
  useWindowEvent("copy", onClipboard);
  useWindowEvent("cut", onClipboard);
  useWindowEvent("paste", onClipboard);

  return (
    <section
      className="canvas"
      aria-label="Canvas"
      onPointerMove={({ clientX, clientY }) => Object.assign(pointer.current, { x: clientX, y: clientY })}
      onDragOver={(event) => event.dataTransfer.types.includes(DRAGGED_TYPE) && event.preventDefault()}
      onDrop={({ dataTransfer, clientX, clientY }) => {
        const type = dataTransfer.getData(DRAGGED_TYPE);
        if (type) add(draft, newNodeYaml(type), positionAt({ x: clientX, y: clientY }));
      }}
    >
      <Canvas
        diagram={flow}
        positions={positions}
        selection={selection}
        onSelect={select}
        onMove={move}
        onConnectEnd={onConnectEnd}
        onNodeDoubleClick={openJump}
        edgeEditor={edgeEditor}
        tools={<IconButton label="Arrange automatically" keys="L" icon={Network} onClick={autoLayout} />}
      />
      {!flow.nodes.length && <EmptyCanvas flow={flow} />}
      <Problems problems={flow.problems} />
    </section>
  );
}

function EmptyCanvas({ flow }: { flow: FlowDetail }) {
  const openYaml = (
    <Button variant="default" onClick={() => useView.setState({ panel: "yaml", reveal: flow.problems[0] })}>
      Open the YAML
    </Button>
  );
  return (
    <div className="canvas-blank">
      {flow.isReadable ? (
        <Empty icon={MousePointerClick} title="Drag a node here">
          A flow starts with a trigger. For an agent, add an AI Agent, and attach a memory and a model to its
          diamonds.
        </Empty>
      ) : (
        <Empty icon={FileWarning} title="This file cannot be drawn" action={openYaml}>
          Line {flow.problems[0]?.line}: {flow.problems[0]?.message}
        </Empty>
      )}
    </div>
  );
}

function Problems({ problems }: { problems: FlowProblem[] }) {
  const [isOpen, setOpen] = useState(false);
  const errors = problems.filter(({ severity }) => severity === "error").length;
  if (!problems.length) return null;

  function show({ node, edge, line }: FlowProblem) {
    setOpen(false);
    if (node) select({ nodes: [node] });
    else if (edge != null) select({ edges: [edge] });
    useView.setState({ inspectorTab: "settings", reveal: { line }, ...(!node && { panel: "yaml" }) });
  }
  return (
    <Popover opened={isOpen} onChange={setOpen} position="bottom-start" width={420} shadow="md" trapFocus>
      <Popover.Target>
        <button type="button" className="problems-button" onClick={() => setOpen(!isOpen)}>
          {errors > 0 && <Tag tone="bad">{pluralize(errors, "error")}</Tag>}
          {errors < problems.length && (
            <Tag tone="warn">{pluralize(problems.length - errors, "warning")}</Tag>
          )}
        </button>
      </Popover.Target>
      <Popover.Dropdown p={6} className="choices problems">
        {problems.slice(0, 100).map((problem, index) => (
          <button type="button" key={index} onClick={() => show(problem)}>
            <Tag tone={problem.severity === "error" ? "bad" : "warn"}>Line {problem.line}</Tag>
            <Text size="sm" span>
              {problem.message}
            </Text>
          </button>
        ))}
      </Popover.Dropdown>
    </Popover>
  );
}
