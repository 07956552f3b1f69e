/** Starts a run from the editor, and highlights nodes as its events arrive. */

import { path, stream } from "../api/client";
import { isObject } from "../api/json";
import { queryClient } from "../api/queries";
import type { FlowTrigger, RunEvent, RunOutcome } from "../api/types";
import { NO_HIGHLIGHTS, useHighlights } from "../canvas/highlights";
import type { Draft } from "../flow/draft";
import { currentFlowId, useView } from "../flow/view";
import { withValue } from "../forms/schema";
import { realId } from "../ui/format";

interface Start {
  trigger: FlowTrigger;
  input: unknown;
  sessionId?: string;
  /** Run what is deployed, and not the draft. */
  isLive?: boolean;
}

/** The flows in which this tab is streaming a run. Other traffic must not replace their highlights. */
export const streaming = new Set<string>();

export async function run(
  draft: Draft,
  start: Start,
  onEvents?: (events: RunEvent[]) => void,
): Promise<RunOutcome> {
  await draft.flush();
  const { trigger, isLive, ...rest } = start;
  let ending: RunEvent | undefined;
  streaming.add(draft.id);
  useHighlights.setState(NO_HIGHLIGHTS);
  try {
    const onBatch = (events: RunEvent[]) => {
      ending = events.at(-1);
      if (currentFlowId() === draft.id) highlightStartedNodes(draft.id, events);
      onEvents?.(events);
    };
    if (isLive) await stream("POST /runs", {}, { ...rest, trigger: `${draft.id}/${trigger.name}` }, onBatch);
    else await stream("POST /flows/{id}/runs", { id: draft.id }, { ...rest, trigger: trigger.name }, onBatch);
  } finally {
    streaming.delete(draft.id);
    if (ending?.type !== "done") useHighlights.setState(NO_HIGHLIGHTS);
  }
  if (ending?.type !== "done") {
    throw new Error(
      ending?.type === "error" ? ending.error : "The connection was lost. The run continues: see Runs.",
    );
  }
  await queryClient.invalidateQueries({ queryKey: [path`/runs/${ending.run.id}`] });
  if (currentFlowId() === draft.id) showRun(ending.run.id);
  return ending.run;
}

/** Also switches the inspector to "Last run", unless a node is being edited. */
function showRun(runId: string) {
  useView.setState(({ selection, inspectorTab }) => ({
    runId,
    inspectorTab: selection.nodes.length ? inspectorTab : "run",
  }));
}

function highlightStartedNodes(flow: string, events: RunEvent[]) {
  const started = events.flatMap((event) =>
    event.type === "node" && realId(event.flow) === flow ? event.node : [],
  );
  const latest = started.at(-1);
  if (latest === undefined) return;
  useHighlights.setState((highlights) => {
    const done = [...highlights.nodes.keys(), ...started].map((name) => [name, { state: "done" }] as const);
    return { nodes: new Map([...highlights.nodes, ...done]).set(latest, { state: "running" }) };
  });
}

export function withFields(body: unknown, fields: string[][], value: unknown): unknown {
  return fields.reduce((whole, field) => withValue(whole, field, value), body);
}

/** An input with each field that the flow reads. */
export function sampleInput({ fields, idFields, isChat }: FlowTrigger): unknown {
  const leaves = fields.filter(
    (field) => !fields.some((other) => other.join().startsWith(`${field.join()},`)),
  );
  const sample = withFields(withFields({}, idFields, "test-user"), leaves, "Hello");
  return isChat && isObject(sample) && !Object.keys(sample).length ? { message: "Hello" } : sample;
}
