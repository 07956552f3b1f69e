/** Keeps the canvas in step with the engine: the run that is shown, live traffic, and brokers. */

import { useCallback, useEffect, useEffectEvent, useRef } from "react";
import { useApi, useCatalog, useRun } from "../api/queries";
import type { FlowActivity, Schema } from "../api/types";
import { type Mark, marksOf, NO_MARKS, type Reading, useMarks, useReadings } from "../canvas/marks";
import { useDraft, useFlow } from "../flow/draft";
import { useView } from "../flow/view";
import { useApprovalsOf } from "../operating/InboxPage";
import { counted, isTest, testId } from "../ui/format";
import { streaming } from "./running";

/** Polled, so that the page's work does not grow with the traffic. */
const POLL_MS = 500;

export function useLiveMarks() {
  const draft = useDraft();
  const runId = useView((view) => view.runId);
  const { data: run } = useRun(runId);
  const approvals = useApprovalsOf(run);
  useLatestRun(draft.id);
  useTraffic();
  useBrokers();

  useEffect(() => {
    if (!run || streaming.has(draft.id)) return;
    const heldAt = approvals.map(({ node }) => node);
    useMarks.setState(marksOf(run, isTest(run.flow) ? testId(draft.id) : draft.id, draft.flow, heldAt));
  }, [run, approvals, draft]);
  useEffect(() => () => useMarks.setState(NO_MARKS), []);
}

/** So that previews have values as soon as the flow opens. */
function useLatestRun(flow: string) {
  const options = { gcTime: 0, refetchOnWindowFocus: false };
  const live = useApi("GET /runs", { flow, limit: 1 }, options).data;
  const tried = useApi("GET /runs", { flow: testId(flow), limit: 1 }, options).data;
  const ids = live && tried ? [...live.items, ...tried.items].map(({ id }) => id) : [];
  const latest = ids.sort().at(-1);
  useEffect(() => {
    if (latest) useView.setState(({ runId }) => ({ runId: runId ?? latest }));
  }, [latest]);
}

function useTraffic() {
  const draft = useDraft();
  const { data } = useApi("GET /activity", { flow: draft.id }, { refetchInterval: POLL_MS, gcTime: 0 });
  const before = useRef<FlowActivity>(undefined);

  const onActivity = useEffectEvent(({ run, version }: FlowActivity, earlier: FlowActivity) => {
    if (version !== earlier.version) draft.load();
    if (!run || run.commits === earlier.run?.commits || streaming.has(draft.id)) return;
    const { selection, runId, panel } = useView.getState();
    // A run that is being looked at or tried out stays on show.
    if (run.id === runId || (runId && (selection.nodes.length || panel === "chat" || panel === "test")))
      return;
    const nodes = new Map<string, Mark>(run.visited.map((name) => [name, { state: "done" }]));
    for (const name of run.running) nodes.set(name, { state: "running" });
    if (run.failed) nodes.set(run.failed, { state: "failed" });
    useMarks.setState({ ...NO_MARKS, nodes });
  });
  useEffect(() => {
    if (data && before.current) onActivity(data, before.current);
    before.current = data;
  }, [data]);

  // The whole trace is only fetched once the traffic pauses, or a node is clicked.
  const latest = data?.run?.id;
  useEffect(() => {
    const show = () =>
      useView.setState(({ runId }) => ({ runId: latest && latest > (runId ?? "") ? latest : runId }));
    const isFree = ({ selection, panel } = useView.getState()) =>
      !selection.nodes.length && panel !== "chat" && panel !== "test";
    const timer = setTimeout(() => (isFree() || !useView.getState().runId) && show(), 2 * POLL_MS);
    const unsubscribe = useView.subscribe(
      (now, then) => isFree(then) && now.selection.nodes.length > 0 && show(),
    );
    return () => {
      clearTimeout(timer);
      unsubscribe();
    };
  }, [latest]);
}

function useBrokers() {
  const { id, nodes } = useFlow();
  const { types } = useCatalog();
  const usesBroker = useCallback(
    (type: string) => !!(types.get(type)?.schema as Schema | undefined)?.properties?.broker,
    [types],
  );
  const has = (test: (type: string) => boolean) => nodes.some(({ type }) => test(type));
  const polling = { refetchInterval: 4 * POLL_MS };
  const brokers = useApi("GET /brokers", has(usesBroker) ? {} : null, polling).data;
  const hasStates = has((type) => type === "agentStates");
  const states = useApi("GET /states", hasStates ? {} : null, polling).data;

  useEffect(() => {
    const readings = new Map<string, Reading>();
    for (const { name, type, settings } of nodes) {
      const broker =
        usesBroker(type) && brokers?.items.find((each) => each.name === (settings.broker ?? "default"));
      const state = states?.items.find(({ node }) => node === `${id}/${name}`);
      if (state) readings.set(name, { tone: "info", text: `${counted(state.topics, "topic")} cached` });
      if (broker) {
        const tone = broker.error ? "bad" : broker.connected ? "good" : "plain";
        readings.set(name, {
          tone,
          text: broker.error ?? (broker.connected ? "Connected" : "Not connected"),
        });
      }
    }
    if (readings.size || useReadings.getState().nodes.size) useReadings.setState({ nodes: readings });
  }, [id, nodes, brokers, states, usesBroker]);
  useEffect(() => () => useReadings.setState({ nodes: new Map() }), []);
}
