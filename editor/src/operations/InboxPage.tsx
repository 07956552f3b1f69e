import "./operations.css";
import { SegmentedControl, Stack } from "@mantine/core";
import { History, Inbox } from "lucide-react";
import { useMemo, useState } from "react";
import { useApi, usePages, useRun } from "../api/queries";
import type { Approval, RunTrace } from "../api/types";
import { Empty, Loaded, MorePages, Page } from "../ui/components";
import { ApprovalCard, UncertainCard } from "./decisions";

const POLLING = { refetchInterval: 3000 };
/** How many uncertain runs to show. Each needs a request for its trace. */
const MAX_UNCERTAIN_RUNS = 20;

/** The approvals and uncertain runs that wait for an operator. */
export function useInbox() {
  const approvals = useApi("GET /approvals", {}, POLLING);
  const runs = useApi("GET /runs", { status: "uncertain", limit: MAX_UNCERTAIN_RUNS }, POLLING);
  const data = approvals.data && runs.data && { approvals: approvals.data.items, runs: runs.data.items };
  const count = data && data.approvals.length + data.runs.length;
  return {
    data,
    count: count ? `${count}${approvals.data?.next || runs.data?.next ? "+" : ""}` : undefined,
    error: approvals.error ?? runs.error,
    refetch: () => [approvals.refetch(), runs.refetch()],
  };
}

export function useApprovalsOf(run?: RunTrace): Approval[] {
  const id = run?.status === "approval" || run?.status === "uncertain" ? run.id : undefined;
  const { data } = useApi("GET /approvals", id ? { limit: 1000 } : null, { ...POLLING, gcTime: 0 });
  return useMemo(() => data?.items.filter(({ runId }) => runId === id) ?? [], [data, id]);
}

/** The decisions that one run waits for, with the buttons to make them. */
export function PendingDecisions({ run }: { run: RunTrace }) {
  const approvals = useApprovalsOf(run);
  const uncertain =
    run.status === "uncertain" ? run.effects.filter(({ status }) => status === "uncertain") : [];
  return (
    <>
      {approvals.map((approval) => (
        <ApprovalCard key={approval.id} approval={approval} />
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
    <SegmentedControl aria-label="Show" data={["Waiting", "Decided"]} value={shown} onChange={setShown} />
  );
  return (
    <Page title="Inbox" tools={tools} isNarrow>
      {shown === "Waiting" ? <Waiting /> : <Decided />}
    </Page>
  );
}

function Waiting() {
  return (
    <Loaded query={useInbox()}>
      {({ approvals, runs }) => (
        <Stack gap="sm">
          {runs.map(({ id }) => (
            <UncertainRun key={id} id={id} />
          ))}
          {approvals.toReversed().map((approval) => (
            <ApprovalCard key={approval.id} approval={approval} />
          ))}
          {!approvals.length && !runs.length && (
            <div className="card">
              <Empty icon={Inbox} title="Nothing needs you">
                Approvals wait here, and so do actions that were interrupted before their outcome was known.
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
  return (
    <Loaded query={approvals}>
      {(items) => {
        const decided = items.filter(({ status }) => status !== "pending");
        return (
          <Stack gap="sm">
            {decided.map((approval) => (
              <ApprovalCard key={approval.id} approval={approval} />
            ))}
            {!decided.length && !approvals.hasNextPage && (
              <div className="card">
                <Empty icon={History} title="No decisions yet" />
              </div>
            )}
            <MorePages pages={approvals} />
          </Stack>
        );
      }}
    </Loaded>
  );
}
