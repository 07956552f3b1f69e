import { Button, Group, Input, Select, Stack, Text } from "@mantine/core";
import { useLocalStorage } from "@mantine/hooks";
import { useMutation } from "@tanstack/react-query";
import { FlaskConical, Play } from "lucide-react";
import { useState } from "react";
import { fromJson, toJson } from "../api/json";
import { useRun } from "../api/queries";
import type { FlowTrigger } from "../api/types";
import { Code } from "../code/Code";
import { useDraft, useFlow } from "../flow/draft";
import { PendingDecisions } from "../operations/InboxPage";
import { RunLine } from "../runs/RunLine";
import { Empty, Notice } from "../ui/components";
import { Value } from "../ui/Value";
import { run, sampleInput } from "./startRun";

export function TestPanel() {
  const { triggers } = useFlow();
  const [name, setName] = useState<string | null>(null);
  const trigger = triggers.find((each) => each.name === name) ?? triggers[0];
  if (!trigger) {
    return (
      <Empty icon={FlaskConical} title="Nothing to test yet">
        A run starts at a trigger. Add one from Nodes.
      </Empty>
    );
  }
  return (
    <Stack gap="sm" className="side-scroll">
      {triggers.length > 1 && (
        <Select
          label="Trigger"
          data={triggers.map((each) => each.name)}
          value={trigger.name}
          onChange={setName}
        />
      )}
      <TestRunForm key={trigger.name} trigger={trigger} />
    </Stack>
  );
}

function TestRunForm({ trigger }: { trigger: FlowTrigger }) {
  const draft = useDraft();
  const [typed, setTyped] = useLocalStorage<{ text?: string }>({
    key: `headrace.sample:${location.pathname}${draft.id}/${trigger.name}`,
    getInitialValueInEffect: false,
  });
  const text = typed?.text ?? toJson(sampleInput(trigger), 2);
  const testRun = useMutation({ mutationFn: async () => run(draft, { trigger, input: parsed(text) }) });
  const { data: result } = useRun(testRun.data?.id ?? null);
  const label = trigger.webhook ? "Request body" : "Input";
  return (
    <>
      <Input.Wrapper label={label} labelElement="div" description="JSON, or plain text.">
        <Code
          label={label}
          language="yaml"
          lines={6}
          value={text}
          onChange={(next) => setTyped({ text: next })}
        />
      </Input.Wrapper>
      <Button
        leftSection={<Play size={14} />}
        loading={testRun.isPending}
        onClick={() => testRun.mutate()}
        flex="none"
      >
        Run the draft
      </Button>
      {testRun.isIdle && (
        <Text fz={12} c="dimmed">
          A test run has conversations of its own. Its model calls, tools, requests and MQTT messages are
          real.
        </Text>
      )}
      {testRun.error && <Notice tone="bad">{testRun.error.message}</Notice>}
      {result && (
        <>
          <Group gap="xs">
            <RunLine run={result} />
          </Group>
          {result.error && <Notice tone="bad">{`${result.error.node}: ${result.error.message}`}</Notice>}
          <PendingDecisions run={result} />
          {result.reply && <Value title={`Reply (${result.reply.statusCode})`} value={result.reply.body} />}
          {result.response !== null && <Value title="Response" value={result.response} />}
          {result.status === "completed" && <Value title="Output" value={result.output} />}
        </>
      )}
    </>
  );
}

function parsed(text: string): unknown {
  try {
    return text.trim() ? fromJson(text) : null;
  } catch (error) {
    if (/^\s*[[{]/.test(text)) throw new Error(`The input is not valid JSON: ${(error as Error).message}`);
    return text;
  }
}
