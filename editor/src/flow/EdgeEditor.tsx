import { Group, SegmentedControl, Stack, Text, Textarea } from "@mantine/core";
import { Trash2 } from "lucide-react";
import { useRef, useState } from "react";
import type { FlowEdge, Values } from "../api/types";
import { isAttachment } from "../canvas/layout";
import { shortMessage } from "../forms/Field";
import { ScriptField } from "../forms/ScriptField";
import { useDebouncedSave } from "../forms/useDebouncedSave";
import { IconButton } from "../ui/components";
import { currentEdgeIndex, remove } from "./commands";
import { useDraft, useFlow } from "./draft";

const EDGE_MODES = {
  always: { label: "Always", help: "Every run that gets here follows this edge." },
  condition: {
    label: "If",
    help: "JavaScript. Conditions are tried in order, and the first that is true wins.",
  },
  prompt: { label: "Model decides", help: "Describe when to go this way, and a model chooses." },
  otherwise: { label: "Else", help: "Taken when no other condition of this output is true." },
};
type EdgeMode = keyof typeof EDGE_MODES;

function modeOf({ type, condition }: FlowEdge): EdgeMode {
  if (String(condition).trim().toLowerCase() === "else") return "otherwise";
  return type === "logicalCondition" ? "condition" : type === "promptCondition" ? "prompt" : "always";
}

function Examples({
  value,
  save,
}: {
  value: unknown;
  save: (examples: string[] | null, origin: string) => Promise<unknown>;
}) {
  const { text, type, flush } = useDebouncedSave([value ?? []].flat().join("\n"), (typed, origin) => {
    const lines = typed.split("\n").flatMap((line) => line.trim() || []);
    return save(lines.length ? lines : null, origin);
  });
  return (
    <Textarea
      label="Examples"
      description="One message on each line. A clear match needs no model call, unless the edge can lead to an action."
      placeholder={"Where is my order?\nHas my parcel been sent?"}
      autosize
      minRows={2}
      maxRows={10}
      value={text}
      onChange={(event) => type(event.target.value)}
      onBlur={flush}
    />
  );
}

export function EdgeEditor({ index }: { index: number }) {
  const draft = useDraft();
  const { edges, problems } = useFlow();
  const edge = edges[index];
  const [clicked, setClicked] = useState<EdgeMode>();
  /** The condition, prompt and examples from before a switch of mode, so that switching back restores them. */
  const earlier = useRef<Values>({});
  if (!edge) return null;
  const mode = modeOf(edge);
  const problem = problems.find((each) => each.edge === index);
  const set = (values: Values, origin?: string) =>
    draft.edit(() => [{ op: "set", edge: currentEdgeIndex(draft, edges, index), values }], origin);

  async function choose(chosen: EdgeMode) {
    setClicked(chosen);
    await draft.flush();
    if (mode === "condition" || mode === "prompt") earlier.current[mode] = draft.flow?.edges[index]?.[mode];
    if (mode === "prompt") earlier.current.examples = draft.flow?.edges[index]?.examples;
    const values = {
      always: {},
      condition: { type: "logicalCondition", condition: earlier.current.condition ?? null },
      prompt: {
        type: "promptCondition",
        prompt: earlier.current.prompt ?? null,
        examples: earlier.current.examples ?? null,
      },
      otherwise: { type: "logicalCondition", condition: "else" },
    };
    await set({ type: null, condition: null, prompt: null, examples: null, ...values[chosen] });
    setClicked(undefined);
  }

  const isUnwritten = (mode === "condition" || mode === "prompt") && edge[mode] == null;
  return (
    <Stack gap="xs">
      <Group justify="space-between" wrap="nowrap">
        <Text size="sm" fw={600} truncate>
          {edge.source} → {edge.target}
          {edge.port !== "main" && ` (${edge.port})`}
        </Text>
        <IconButton
          label="Delete edge"
          icon={Trash2}
          onClick={() => remove(draft, { nodes: [], edges: [index] })}
        />
      </Group>
      {!isAttachment(edge) && (
        <SegmentedControl
          aria-label="When to take this edge"
          value={clicked ?? mode}
          onChange={(chosen) => choose(chosen as EdgeMode)}
          data={Object.entries(EDGE_MODES).map(([value, { label }]) => ({ value, label }))}
        />
      )}
      {(mode === "condition" || mode === "prompt") && (
        <div>
          <ScriptField
            key={mode}
            label={mode === "prompt" ? "Description" : "Condition"}
            kind={mode === "prompt" ? "template" : "javascript"}
            hint={mode === "prompt" ? "The customer asks for a refund." : "input.amount > 100"}
            value={edge[mode]}
            scope={{ node: edge.source, after: true }}
            lines={2}
            isInvalid={problem?.severity === "error" && !isUnwritten}
            save={(value, origin) => set({ [mode]: value }, origin)}
          />
        </div>
      )}
      {mode === "prompt" && (
        <Examples value={edge.examples} save={(examples, origin) => set({ examples }, origin)} />
      )}
      {problem && !isUnwritten && (
        <div className="field-fault" role="alert">
          {shortMessage(problem)}
        </div>
      )}
      <Text fz={12} c="dimmed">
        {isAttachment(edge)
          ? `Attaches it as ${edge.type === "knowledge" ? "" : "a "}${edge.type}. It carries no data.`
          : EDGE_MODES[mode].help}
      </Text>
    </Stack>
  );
}
