import "./runs.css";
import { Button, Group, Modal, Pagination, Stack, Text } from "@mantine/core";
import { CircleSlash } from "lucide-react";
import { useState } from "react";
import { isObject, toText } from "../api/json";
import { useApi } from "../api/queries";
import type { FlowEdge, Reply as ModelReply, RunTrace, TraceEffect } from "../api/types";
import { isAttachment } from "../canvas/layout";
import { Citations, FoundPassages } from "../knowledge/passages";
import { Empty, Loaded, Notice, Tag } from "../ui/components";
import { cacheUse, dollars, duration, formatCost, label, pluralize, realId, testId } from "../ui/format";
import { Bubble, Value } from "../ui/Value";
import { BrowserFiles } from "./BrowserFiles";

interface Props {
  run: RunTrace;
  flow: string;
  edges: FlowEdge[];
  node: string;
  /** The key of the visit to open on. By default, the latest. */
  visit?: string;
}

/** A node's input, output and effects, for each time that the run visited it. */
export function NodeVisits({ run, flow, edges, node, visit }: Props) {
  const steps = run.steps.filter((step) => realId(step.flow) === flow && step.node === node);
  const effects = run.effects.filter(
    (each) => each.node === node && [flow, testId(flow)].some((id) => each.step.includes(`${id}/${node}#`)),
  );
  // A `route` step belongs to the visit before it. A visit in progress has effects, but no step yet.
  const visits: string[][] = [];
  const seen = new Set<string>();
  for (const { key, kind } of [...steps, ...effects.map(({ step }) => ({ key: step, kind: "step" }))]) {
    if (seen.has(key) || kind === "branch") continue;
    seen.add(key);
    if (kind === "route" && visits.length) visits.at(-1)?.push(key);
    else visits.push([key]);
  }
  const [page, setPage] = useState(visits.findIndex((keys) => keys.includes(visit ?? "")) + 1);
  const number = page || visits.length;
  const keys = visits[number - 1];
  if (!keys) {
    const host = edges.find((edge) => edge.source === node && isAttachment(edge))?.target;
    if (host) {
      const others = edges.filter(({ source }) => source !== node);
      return (
        <Stack gap="sm">
          <Notice tone="plain">It is attached to {host}, so its work is part of that step.</Notice>
          <NodeVisits run={run} flow={flow} edges={others} node={host} />
        </Stack>
      );
    }
    return (
      <Empty icon={CircleSlash} title="No step in this run">
        The run has not reached this node.
      </Empty>
    );
  }
  const own = steps.filter((step) => keys.includes(step.key));
  const done = effects.filter((effect) => keys.includes(effect.step));
  const replies = done.flatMap((effect) =>
    effect.kind === "model" && effect.result ? (effect.result as ModelReply) : [],
  );
  const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);
  const about = replies.some(({ usage }) => usage.estimated) ? "About " : "";
  const last = own.at(-1);
  return (
    <Stack gap="sm">
      {visits.length > 1 && (
        <Group justify="space-between">
          <span className="caption">Visit</span>
          <Pagination
            size="xs"
            total={visits.length}
            value={number}
            onChange={setPage}
            withControls={false}
          />
        </Group>
      )}
      <Facts
        facts={{
          Time: last
            ? duration(sum(own.filter(({ kind }) => kind !== "also").map((step) => step.seconds)))
            : "…",
          Tokens: replies.length
            ? about + sum(replies.map(({ usage }) => usage.total_tokens)).toLocaleString()
            : "–",
          Cost: formatCost(replies),
        }}
      />
      {last?.error && <Notice tone="bad">{last.error.message}</Notice>}
      {own.map(({ to, end, note, rejected }, index) => {
        const remark = to ? `Continued to ${to}. ${note ?? ""}`.trim() : (end ?? rejected ?? note);
        return (
          remark && (
            <Notice key={index} tone="plain">
              {remark}
            </Notice>
          )
        );
      })}
      <Citations output={last?.output} />
      {last?.leftOutFiles?.map((reason, index) => (
        <Notice key={index} tone="warn">
          {reason}
        </Notice>
      ))}
      {done.map((effect) => (
        <EffectCard key={effect.key} runId={run.id} effect={effect} />
      ))}
      {own
        .filter(({ port, kind }) => port && kind !== "route")
        .slice(0, 20)
        .map(({ port, output }, index) => (
          <Value key={index} title={port === "main" ? "Output" : `Output (${port})`} value={output} />
        ))}
      {own[0] && <Value title="Input" value={own[0].input} />}
    </Stack>
  );
}

export function Facts({ facts }: { facts: Record<string, string> }) {
  return (
    <dl className="facts">
      {Object.entries(facts).map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

function describeTry({
  resting,
  seconds = 0,
  deadline = 0,
  cost,
  error,
}: NonNullable<ModelReply["tried"]>[number]) {
  if (resting) return "not asked, because it failed a short while ago.";
  const price = cost === undefined ? "" : `, for ${dollars(cost)}`;
  const time = `${duration(seconds)} of the ${duration(deadline)} allowed${price}.`;
  return error ? `failed after ${time} ${error}` : `answered in ${time}`;
}

function EffectCard({ runId, effect }: { runId: string; effect: TraceEffect }) {
  const [showsPrompt, setShowsPrompt] = useState(false);
  const reply = effect.kind === "model" ? (effect.result as ModelReply | undefined) : undefined;
  const action = isObject(effect.arguments) ? toText(effect.arguments.action) : "";
  const facts = [
    effect.seconds !== undefined && duration(effect.seconds),
    reply &&
      `${reply.usage.prompt_tokens.toLocaleString()} in, ${reply.usage.completion_tokens.toLocaleString()} out`,
    reply?.usage.estimated && "estimated",
    reply && cacheUse(reply.usage.cached_tokens ?? 0, reply.saved ?? 0),
    effect.attempts > 1 && pluralize(effect.attempts, "attempt"),
  ];
  return (
    <div className="effect">
      <Group gap="xs" wrap="nowrap">
        <Text size="sm" fw={600} truncate flex={1} title={effect.name}>
          {label(effect.kind)} · {reply?.model ?? (effect.kind === "browser" ? action : effect.name)}
        </Text>
        {effect.status !== "done" && (
          <Tag tone={effect.status === "failed" ? "bad" : "warn"}>{label(effect.status)}</Tag>
        )}
      </Group>
      <Group gap="xs" justify="space-between">
        <Text fz={12} c="dimmed">
          {facts.filter(Boolean).join(" · ")}
        </Text>
        {effect.kind === "model" && (
          <Button variant="default" size="compact-xs" onClick={() => setShowsPrompt(true)}>
            Exact prompt
          </Button>
        )}
      </Group>
      {reply?.tried?.map((each) => (
        <Text key={each.model} fz={12} c={each.error || each.resting ? "var(--warn)" : "dimmed"}>
          {each.model}: {describeTry(each)}
        </Text>
      ))}
      {effect.error && (
        <Text fz={12} c="var(--bad)">
          {effect.error.message}
        </Text>
      )}
      {effect.kind === "browser" && <BrowserFiles report={effect.result} />}
      {effect.kind === "knowledge" && <FoundPassages result={effect.result} />}
      {effect.kind !== "model" && (
        <details>
          <summary>Arguments and result</summary>
          <Value title="Arguments" value={effect.arguments} />
          {effect.status === "done" && <Value title="Result" value={effect.result} />}
        </details>
      )}
      {showsPrompt && <Prompt runId={runId} effect={effect} onClose={() => setShowsPrompt(false)} />}
    </div>
  );
}

function Prompt({ runId, effect, onClose }: { runId: string; effect: TraceEffect; onClose: () => void }) {
  const prompt = useApi("GET /runs/{id}/prompt", { id: runId, effect: effect.key });
  const reply = effect.result as ModelReply | undefined;
  return (
    <Modal opened title={`What ${effect.name} was sent`} size={720} onClose={onClose}>
      <Loaded query={prompt}>
        {({ instructions, context, tools, messages }) => (
          <div className="bubbles">
            {[instructions, context].map(
              (content, index) =>
                content && <Bubble key={index} showsRole message={{ role: "system", content }} />,
            )}
            {tools.length > 0 && <Bubble showsRole message={{ role: "tools", content: tools.join(", ") }} />}
            {messages.map((message, index) => (
              <Bubble key={index} showsRole message={message} />
            ))}
            {reply && <h3 className="caption reply-title">Its reply</h3>}
            {reply && <Bubble showsRole message={reply.message} />}
          </div>
        )}
      </Loaded>
    </Modal>
  );
}
