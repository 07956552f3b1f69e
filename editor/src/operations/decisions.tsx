import { Anchor, Button, Group, Stack, Text, TextInput } from "@mantine/core";
import { type ReactNode, useState } from "react";
import { Link } from "wouter";
import { api, path } from "../api/client";
import { fromJson } from "../api/json";
import { useAction } from "../api/queries";
import type { Approval, ChannelMessage, RunTrace, TraceEffect } from "../api/types";
import { BrowserFiles } from "../runs/BrowserFiles";
import { FlowName, Status } from "../ui/components";
import { formatTime } from "../ui/format";
import { Value } from "../ui/Value";
import { MessageContent, Remedies } from "./ChatMessages";
import { showConversation } from "./ConversationsPage";

export function ApprovalCard({ approval }: { approval: Approval }) {
  const { id, runId, customer, summary, status, askedAt, expiresAt } = approval;
  const [note, setNote] = useState("");
  const decide = useAction(
    (approved: boolean) => api("POST /approvals/{id}", { id }, { approved, note: note.trim() || null }),
    "/approvals",
    "/runs",
  );
  const isPending = status === "pending";
  const times = formatTime(askedAt) + (expiresAt && isPending ? ` · expires ${formatTime(expiresAt)}` : "");
  async function openConversation(owner: string) {
    // A decided approval outlives its run.
    const run = await api("GET /runs/{id}", { id: runId }).catch(() => null);
    showConversation(owner, run?.sessionId);
  }
  return (
    <Card
      {...approval}
      title={summary}
      status={isPending ? "approval" : status}
      times={times}
      onOpenConversation={customer ? () => openConversation(customer) : undefined}
    >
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

export function UnsentCard({ message }: { message: ChannelMessage }) {
  const { customer, chat, channel, state, runId, at } = message;
  return (
    <Card
      title={
        state === "unknown"
          ? `A message to ${customer} may not have arrived`
          : `A message to ${customer} was not sent`
      }
      status={state ?? ""}
      node={channel}
      runId={runId}
      times={formatTime(at)}
      onOpenConversation={() => showConversation(customer, chat)}
    >
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must reach it */}
      <div className="bubble unsent" data-role="assistant" tabIndex={0}>
        <MessageContent message={message} />
      </div>
      <Remedies message={message} />
    </Card>
  );
}

interface CardProps extends Record<"title" | "status" | "node" | "times", string> {
  flow?: string;
  runId: string | null;
  onOpenConversation?: () => void;
  children: ReactNode;
}

export function Card({ title, status, flow, node, runId, times, onOpenConversation, children }: CardProps) {
  return (
    <Stack component="article" className="card decision" gap="xs">
      <div>
        <Group justify="space-between" gap={6} mb={2}>
          <b dir="auto">{title}</b>
          <Status of={status} />
        </Group>
        <Text fz={12} c="dimmed" component="div">
          {flow && (
            <>
              <FlowName id={flow} /> ·{" "}
            </>
          )}
          {node} · {times}
          {runId && (
            <>
              {" · "}
              <Anchor component={Link} to={path`/runs/${runId}`} fz="inherit" underline="always">
                Open run
              </Anchor>
            </>
          )}
          {onOpenConversation && (
            <>
              {" · "}
              <Anchor component="button" fz="inherit" underline="always" onClick={onOpenConversation}>
                Open conversation
              </Anchor>
            </>
          )}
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
