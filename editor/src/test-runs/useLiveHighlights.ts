/** Keeps the canvas in sync with the engine: the run that is shown, live traffic, and brokers. */

import { useCallback, useEffect, useEffectEvent, useRef } from "react";
import { useApi, useCatalog, useRun } from "../api/queries";
import type { FlowActivity, Schema } from "../api/types";
import {
  highlightsOf,
  NO_HIGHLIGHTS,
  type NodeHighlight,
  type StatusLine,
  useHighlights,
  useStatusLines,
} from "../canvas/highlights";
import { useDraft, useFlow } from "../flow/draft";
import { useView } from "../flow/view";
import { useHeldNodes } from "../operations/InboxPage";
import { isTest, pluralize, testId } from "../ui/format";
import { streaming } from "./startRun";

/** Polled, so that the page's work does not grow with the traffic. */
const POLL_MS = 500;

export function useLiveHighlights() {
  const draft = useDraft();
  const runId = useView((view) => view.runId);
  const { data: run } = useRun(runId);
  const held = useHeldNodes(run);
  useLatestRun(draft.id);
  useTraffic();
  useBrokers();

  useEffect(() => {
    if (!run || streaming.has(draft.id)) return;
    useHighlights.setState(
      highlightsOf(run, isTest(run.flow) ? testId(draft.id) : draft.id, draft.flow, held),
    );
  }, [run, held, draft]);
  useEffect(() => () => useHighlights.setState(NO_HIGHLIGHTS), []);
}

/** Selects the latest run, so that previews have values as soon as the flow opens. */
function useLatestRun(flow: string) {
  const options = { gcTime: 0, refetchOnWindowFocus: false };
  const live = useApi("GET /runs", { flow, limit: 1 }, options).data;
  const tests = useApi("GET /runs", { flow: testId(flow), limit: 1 }, options).data;
  const ids = live && tests ? [...live.items, ...tests.items].map(({ id }) => id) : [];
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
    // Do not replace a run that the user is inspecting or testing.
    if (run.id === runId || (runId && (selection.nodes.length || panel === "chat" || panel === "test")))
      return;
    const nodes = new Map<string, NodeHighlight>(run.visited.map((name) => [name, { state: "done" }]));
    for (const name of run.running) nodes.set(name, { state: "running" });
    if (run.failed) nodes.set(run.failed, { state: "failed" });
    useHighlights.setState({ ...NO_HIGHLIGHTS, nodes });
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
  const hasStates = has((type) => !!types.get(type)?.hasStateCycle);
  const states = useApi("GET /states", hasStates ? {} : null, polling).data;

  useEffect(() => {
    const statusLines = new Map<string, StatusLine>();
    for (const { name, type, settings } of nodes) {
      const broker =
        usesBroker(type) && brokers?.items.find((each) => each.name === (settings.broker ?? "default"));
      const state = states?.items.find(({ node }) => node === `${id}/${name}`);
      if (state) statusLines.set(name, { tone: "info", text: `${pluralize(state.topics, "topic")} cached` });
      if (broker) {
        const tone = broker.error ? "bad" : broker.connected ? "good" : "plain";
        statusLines.set(name, {
          tone,
          text: broker.error ?? (broker.connected ? "Connected" : "Not connected"),
        });
      }
    }
    if (statusLines.size || useStatusLines.getState().nodes.size)
      useStatusLines.setState({ nodes: statusLines });
  }, [id, nodes, brokers, states, usesBroker]);
  useEffect(() => () => useStatusLines.setState({ nodes: new Map() }), []);
}
