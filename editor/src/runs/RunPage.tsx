import { Button, Stack, Text } from "@mantine/core";
import { ReactFlowProvider } from "@xyflow/react";
import { ArrowLeft, Ban, FlaskConical, PenLine, RotateCw, X } from "lucide-react";
import { useCallback, useEffect, useMemo, useState } from "react";
import { useLocation } from "wouter";
import { api } from "../api/client";
import { showNotification, UNFINISHED, useAction, useApi, useCatalog, useRun } from "../api/queries";
import type { RunTrace } from "../api/types";
import { Canvas } from "../canvas/Canvas";
import { highlightsOf, NO_HIGHLIGHTS, useHighlights } from "../canvas/highlights";
import { positionsOf } from "../canvas/layout";
import { openNode, type Selection } from "../flow/view";
import { PendingDecisions, useHeldNodes } from "../operations/InboxPage";
import { FlowName, IconButton, Loaded, Notice, Status } from "../ui/components";
import { dollars, duration, formatCost, formatTime, realId } from "../ui/format";
import { Value } from "../ui/Value";
import { Facts, NodeVisits } from "./NodeVisits";
import { Timeline } from "./Timeline";

export function RunPage({ id }: { id: string }) {
  return <Loaded query={useRun(id)}>{(run) => <RunView run={run} />}</Loaded>;
}

const useDiagram = (run: RunTrace, flow: string) =>
  useApi("GET /versions/{version}/flows/{id}", { version: run.version, id: flow }, { staleTime: Infinity });

function RunView({ run }: { run: RunTrace }) {
  const [{ flow, node, key }, setFocus] = useState<{ flow: string; node?: string; key?: string }>({
    flow: run.flow,
  });
  const edges = useDiagram(run, flow).data?.edges ?? [];
  const onSelect = useCallback(
    ({ nodes }: Selection) => setFocus(({ flow }) => ({ flow, node: nodes.at(-1) })),
    [],
  );
  return (
    <div className="workspace">
      <RunToolbar run={run} onEdit={() => openNode({ flow: realId(flow), node })} />
      <div className="columns">
        <div className="run-main">
          <section className="canvas" aria-label="Path of the run">
            <ReactFlowProvider key={flow}>
              <Path run={run} flow={flow} node={node} onSelect={onSelect} />
            </ReactFlowProvider>
          </section>
          <Timeline run={run} chosen={key} onChoose={setFocus} />
        </div>
        <aside className="side side-right" aria-label="Details">
          <div className="side-head">
            <h2 className="clipped">{node ?? "Summary"}</h2>
            {node && <IconButton label="Back to the summary" icon={X} onClick={() => setFocus({ flow })} />}
          </div>
          <div className="side-scroll">
            {node ? (
              <NodeVisits
                key={key ?? node}
                run={run}
                flow={realId(flow)}
                edges={edges}
                node={node}
                visit={key}
              />
            ) : (
              <Summary run={run} />
            )}
          </div>
        </aside>
      </div>
    </div>
  );
}

function RunToolbar({ run, onEdit }: { run: RunTrace; onEdit: () => void }) {
  const [, navigate] = useLocation();
  const act = useAction(
    (verb: "cancel" | "retry") => api(`POST /runs/{id}/${verb}`, { id: run.id }),
    "/runs",
    "/approvals",
  );
  const save = useAction(async () => {
    const { file } = await api("POST /runs/{id}/scenario", { id: run.id }, {});
    showNotification(`Saved as ${file}. Run it with: headrace test`);
  });
  return (
    <div className="toolbar">
      <IconButton label="Back to the runs" icon={ArrowLeft} onClick={() => navigate("/runs")} />
      <h1>
        <FlowName id={run.flow} />
      </h1>
      <Status of={run.status} />
      <Text fz={12} c="dimmed" flex={1} truncate>
        {formatTime(run.startedAt)} · {run.id}
      </Text>
      <Button variant="default" leftSection={<PenLine size={14} />} onClick={onEdit}>
        Edit flow
      </Button>
      {UNFINISHED.includes(run.status) ? (
        <Button
          variant="default"
          leftSection={<Ban size={14} />}
          loading={act.isPending}
          onClick={() => act.mutate("cancel")}
        >
          Cancel run
        </Button>
      ) : (
        <Button
          variant="default"
          leftSection={<FlaskConical size={14} />}
          loading={save.isPending}
          onClick={() => save.mutate()}
        >
          Save as test
        </Button>
      )}
      {run.status === "failed" && (
        <Button
          leftSection={<RotateCw size={14} />}
          loading={act.isPending}
          onClick={() => act.mutate("retry")}
        >
          Retry
        </Button>
      )}
    </div>
  );
}

/** The flow as it was when the run began, with the run's path highlighted. */
function Path(props: {
  run: RunTrace;
  flow: string;
  node?: string;
  onSelect: (selection: Selection) => void;
}) {
  const { run, flow, node, onSelect } = props;
  const diagram = useDiagram(run, flow);
  const catalog = useCatalog().query;
  const held = useHeldNodes(run);
  const positions = useMemo(() => (diagram.data ? positionsOf(diagram.data) : {}), [diagram.data]);
  const selection = useMemo(() => ({ nodes: node ? [node] : [], edges: [] }), [node]);
  useEffect(() => {
    useHighlights.setState(highlightsOf(run, flow, diagram.data, held));
    return () => useHighlights.setState(NO_HIGHLIGHTS);
  }, [run, flow, diagram.data, held]);
  return (
    <Loaded query={catalog}>
      {() => (
        <Loaded query={diagram}>
          {(loaded) => (
            <Canvas diagram={loaded} positions={positions} selection={selection} onSelect={onSelect} />
          )}
        </Loaded>
      )}
    </Loaded>
  );
}

function Summary({ run }: { run: RunTrace }) {
  return (
    <Stack gap="sm">
      <Facts
        facts={{
          Time: duration(run.seconds),
          Tokens: run.tokens ? run.tokens.toLocaleString() : "–",
          Cost: formatCost([run]),
          ...(run.cachedTokens > 0 && { Cached: run.cachedTokens.toLocaleString() }),
          ...(run.saved > 0 && { Saved: dollars(run.saved) }),
        }}
      />
      {run.error && <Notice tone="bad">{`${run.error.node}: ${run.error.message}`}</Notice>}
      <PendingDecisions run={run} />
      {run.response !== null && <Value title="Response" value={run.response} />}
      {run.reply && <Value title={`Reply (${run.reply.statusCode})`} value={run.reply.body} />}
      <Value title="Input" value={run.input} />
      {run.status === "completed" && !run.reply && <Value title="Output" value={run.output} />}
      {Object.keys(run.memory).length > 0 && <Value title="Memory" value={run.memory} />}
      <Value title="Session" value={run.sessionId} />
      {run.customer && run.customer !== run.sessionId && <Value title="Customer" value={run.customer} />}
    </Stack>
  );
}
