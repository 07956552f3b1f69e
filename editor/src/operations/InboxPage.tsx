import "./operations.css";
import { SegmentedControl, Stack } from "@mantine/core";
import { History, Inbox } from "lucide-react";
import { type ComponentProps, type ReactNode, useMemo, useState } from "react";
import { useApi, usePages, useRun } from "../api/queries";
import type { RunTrace } from "../api/types";
import { Empty, Loaded, MorePages, Page, type Query } from "../ui/components";
import { ApprovalCard, UncertainCard, UnsentCard } from "./decisions";
import { HandoverCard } from "./handovers";

const POLLING = { refetchInterval: 3000 };
/** How many uncertain runs to show. Each needs a request for its trace. */
const MAX_UNCERTAIN_RUNS = 20;
export const WAITS_FOR_STAFF = ["approval", "handover", "uncertain"];

/** Everything that waits for staff. */
export function useInbox() {
  const approvals = usePages("GET /approvals", {}, { isLive: true });
  const runs = useApi("GET /runs", { status: "uncertain", limit: MAX_UNCERTAIN_RUNS }, POLLING);
  const handovers = usePages("GET /handovers", {}, { isLive: true });
  const unsent = usePages("GET /outbox", {}, { isLive: true });
  const queries = [approvals, runs, handovers, unsent];
  const data = approvals.data &&
    runs.data &&
    handovers.data &&
    unsent.data && {
      approvals: approvals.data,
      runs: runs.data.items,
      handovers: handovers.data,
      unsent: unsent.data,
    };
  const count = data && Object.values(data).flat().length;
  const longer = [approvals, handovers, unsent].filter((each) => each.hasNextPage);
  return {
    data,
    count: count ? `${count}${longer.length || runs.data?.next ? "+" : ""}` : undefined,
    hasNextPage: longer.length > 0,
    isFetchingNextPage: longer.some((each) => each.isFetchingNextPage),
    fetchNextPage: () => longer.map((each) => each.fetchNextPage()),
    error: queries.find(({ error }) => error)?.error ?? null,
    refetch: () => queries.map((query) => query.refetch()),
  };
}

/** The approvals and hand-overs that a run waits for. */
function useWaitsOf(run?: RunTrace) {
  const id = run && WAITS_FOR_STAFF.includes(run.status) ? run.id : undefined;
  const [params, options] = [id ? { limit: 1000 } : null, { ...POLLING, gcTime: 0 }];
  const approvals = useApi("GET /approvals", params, options).data;
  const handovers = useApi("GET /handovers", params, options).data;
  return useMemo(
    () => ({
      approvals: approvals?.items.filter(({ runId }) => runId === id) ?? [],
      handovers: handovers?.items.filter(({ runId }) => runId === id) ?? [],
    }),
    [approvals, handovers, id],
  );
}

/** The nodes at which a run waits for staff, each with a note for the canvas. */
export function useHeldNodes(run?: RunTrace) {
  const { approvals, handovers } = useWaitsOf(run);
  return useMemo(
    () => [
      ...approvals.map(({ node }): [string, string] => [node, "Needs approval"]),
      ...handovers.map(({ node }): [string, string] => [node, "With staff"]),
    ],
    [approvals, handovers],
  );
}

/** The decisions that one run waits for, with the buttons to make them. */
export function PendingDecisions({ run }: { run: RunTrace }) {
  const { approvals, handovers } = useWaitsOf(run);
  const uncertain =
    run.status === "uncertain" ? run.effects.filter(({ status }) => status === "uncertain") : [];
  return (
    <>
      {approvals.map((approval) => (
        <ApprovalCard key={approval.id} approval={approval} />
      ))}
      {handovers.map((handover) => (
        <HandoverCard key={handover.id} handover={handover} isBesideRun />
      ))}
      {uncertain.map((effect) => (
        <UncertainCard key={effect.key} run={run} effect={effect} />
      ))}
    </>
  );
}

export function InboxPage() {
  const [shown, setShown] = useState("Waiting");
  const tools = (
    <SegmentedControl
      aria-label="Show"
      data={["Waiting", "Decided", "Handed back"]}
      value={shown}
      onChange={setShown}
    />
  );
  return (
    <Page title="Inbox" tools={tools} isNarrow>
      {shown === "Waiting" ? <Waiting /> : shown === "Decided" ? <Decided /> : <HandedBack />}
    </Page>
  );
}

function Waiting() {
  const inbox = useInbox();
  return (
    <Loaded query={inbox}>
      {({ approvals, runs, handovers, unsent }) => (
        <Stack gap="sm">
          <MorePages pages={inbox} />
          {handovers.toReversed().map((handover) => (
            <HandoverCard key={handover.id} handover={handover} />
          ))}
          {runs.map(({ id }) => (
            <UncertainRun key={id} id={id} />
          ))}
          {approvals.toReversed().map((approval) => (
            <ApprovalCard key={approval.id} approval={approval} />
          ))}
          {unsent.toReversed().map((message) => (
            <UnsentCard key={message.id} message={message} />
          ))}
          {![approvals, runs, handovers, unsent].flat().length && (
            <div className="card">
              <Empty icon={Inbox} title="Nothing needs you">
                Customers who need a person wait here. So do approvals, messages that did not go out, and
                actions that were interrupted before their outcome was known.
              </Empty>
            </div>
          )}
        </Stack>
      )}
    </Loaded>
  );
}

function UncertainRun({ id }: { id: string }) {
  const { data: run } = useRun(id);
  const uncertain = run?.effects.filter(({ status }) => status === "uncertain");
  return run && uncertain?.map((effect) => <UncertainCard key={effect.key} run={run} effect={effect} />);
}

function Decided() {
  const approvals = usePages("GET /approvals", { status: "all" });
  const decided = approvals.data?.filter(({ status }) => status !== "pending");
  return (
    <Past pages={approvals} empty="No decisions yet">
      {decided?.map((approval) => (
        <ApprovalCard key={approval.id} approval={approval} />
      ))}
    </Past>
  );
}

function HandedBack() {
  const handovers = usePages("GET /handovers", { status: "all" });
  const ended = handovers.data?.filter(({ status }) => status !== "open");
  return (
    <Past pages={handovers} empty="No hand-over has ended yet">
      {ended?.map((handover) => (
        <HandoverCard key={handover.id} handover={handover} />
      ))}
    </Past>
  );
}

interface PastProps {
  pages: Query<unknown> & ComponentProps<typeof MorePages>["pages"];
  empty: string;
  children?: ReactNode[];
}

function Past({ pages, empty, children }: PastProps) {
  return (
    <Loaded query={pages}>
      {() => (
        <Stack gap="sm">
          {children}
          {!children?.length && !pages.hasNextPage && (
            <div className="card">
              <Empty icon={History} title={empty} />
            </div>
          )}
          <MorePages pages={pages} />
        </Stack>
      )}
    </Loaded>
  );
}
