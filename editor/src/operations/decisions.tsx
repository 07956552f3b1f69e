import { Anchor, Button, Group, Stack, Text, TextInput } from "@mantine/core";
import { type ReactNode, useState } from "react";
import { Link } from "wouter";
import { api, path } from "../api/client";
import { fromJson } from "../api/json";
import { useAction } from "../api/queries";
import type { Approval, RunTrace, TraceEffect } from "../api/types";
import { BrowserFiles } from "../runs/BrowserFiles";
import { FlowName, Status } from "../ui/components";
import { formatTime } from "../ui/format";
import { Value } from "../ui/Value";

export function ApprovalCard({ approval }: { approval: Approval }) {
  const { id, summary, status, askedAt, expiresAt } = approval;
  const [note, setNote] = useState("");
  const decide = useAction(
    (approved: boolean) => api("POST /approvals/{id}", { id }, { approved, note: note.trim() || null }),
    "/approvals",
    "/runs",
  );
  const isPending = status === "pending";
  const times = formatTime(askedAt) + (expiresAt && isPending ? ` · expires ${formatTime(expiresAt)}` : "");
  return (
    <Card {...approval} title={summary} status={isPending ? "approval" : status} times={times}>
      <BrowserFiles report={approval.arguments} />
      <Value title="Arguments" value={approval.arguments} />
      {approval.note && <Text size="sm">Note: {approval.note}</Text>}
      {isPending && (
        <Group gap="xs" justify="end">
          <TextInput
            flex="1 1 220px"
            aria-label="Note"
            placeholder="Note (optional)"
            value={note}
            onChange={(event) => setNote(event.target.value)}
          />
          <Button variant="default" disabled={decide.isPending} onClick={() => decide.mutate(false)}>
            Reject
          </Button>
          <Button disabled={decide.isPending} onClick={() => decide.mutate(true)}>
            Approve
          </Button>
        </Group>
      )}
    </Card>
  );
}

export function UncertainCard({ run, effect }: { run: RunTrace; effect: TraceEffect }) {
  const [result, setResult] = useState("");
  const resolve = useAction(
    (happened: boolean) =>
      api(
        "POST /runs/{id}/resolve",
        { id: run.id },
        {
          happened,
          effect: effect.key,
          result: jsonOrText(result),
        },
      ),
    "/runs",
  );
  const about = { flow: run.flow, node: effect.node, runId: run.id, times: formatTime(run.startedAt) };
  return (
    <Card
      {...about}
      title={`Did this ${effect.kind === "tool" ? "tool call" : effect.kind} happen?`}
      status="uncertain"
    >
      <Text size="sm">{effect.error?.message} Check the other system before you answer.</Text>
      <Value title={effect.name} value={effect.arguments} />
      <Group gap="xs" justify="end">
        <TextInput
          flex="1 1 220px"
          aria-label="Result"
          placeholder="Its result, if it happened (JSON or text)"
          value={result}
          onChange={(event) => setResult(event.target.value)}
        />
        <Button variant="default" disabled={resolve.isPending} onClick={() => resolve.mutate(false)}>
          No, try again
        </Button>
        <Button variant="default" disabled={resolve.isPending} onClick={() => resolve.mutate(true)}>
          Yes, go on
        </Button>
      </Group>
    </Card>
  );
}

type CardProps = Record<"title" | "status" | "flow" | "node" | "runId" | "times", string> & {
  children: ReactNode;
};

function Card({ title, status, flow, node, runId, times, children }: CardProps) {
  return (
    <Stack component="article" className="card decision" gap="xs">
      <div>
        <Group justify="space-between" gap={6} mb={2}>
          <b>{title}</b>
          <Status of={status} />
        </Group>
        <Text fz={12} c="dimmed" component="div">
          <FlowName id={flow} /> · {node} · {times} ·{" "}
          <Anchor component={Link} to={path`/runs/${runId}`} fz="inherit" underline="always">
            Open run
          </Anchor>
        </Text>
      </div>
      {children}
    </Stack>
  );
}

function jsonOrText(text: string): unknown {
  try {
    return fromJson(text);
  } catch {
    return text || null;
  }
}
