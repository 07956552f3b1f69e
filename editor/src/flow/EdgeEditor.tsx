import { Group, SegmentedControl, Stack, Text } from "@mantine/core";
import { Trash2 } from "lucide-react";
import { useRef, useState } from "react";
import type { FlowEdge, Values } from "../api/types";
import { isAttachment } from "../canvas/layout";
import { briefly } from "../forms/Field";
import { ScriptField } from "../forms/ScriptField";
import { IconButton } from "../ui/parts";
import { indexNow, remove } from "./commands";
import { useDraft, useFlow } from "./draft";

const WAYS = {
  always: { label: "Always", help: "Every run that gets here goes on along this edge." },
  condition: {
    label: "If",
    help: "JavaScript. Conditions are tried in order, and the first that holds wins.",
  },
  prompt: { label: "Model decides", help: "Describe when to go this way, and a model chooses." },
  otherwise: { label: "Else", help: "Taken when no other condition of this output holds." },
};
type Way = keyof typeof WAYS;

function wayOf({ type, condition }: FlowEdge): Way {
  if (String(condition).trim().toLowerCase() === "else") return "otherwise";
  return type === "logicalCondition" ? "condition" : type === "promptCondition" ? "prompt" : "always";
}

export function EdgeEditor({ index }: { index: number }) {
  const draft = useDraft();
  const { edges, problems } = useFlow();
  const edge = edges[index];
  const [clicked, setClicked] = useState<Way>();
  /** So that trying another kind and coming back loses nothing. */
  const earlier = useRef<Values>({});
  if (!edge) return null;
  const way = wayOf(edge);
  const problem = problems.find((each) => each.edge === index);
  const set = (values: Values, origin?: string) =>
    draft.edit(() => [{ op: "set", edge: indexNow(draft, edges, index), values }], origin);

  async function choose(chosen: Way) {
    setClicked(chosen);
    await draft.settled();
    if (way === "condition" || way === "prompt") earlier.current[way] = draft.flow?.edges[index]?.[way];
    const values = {
      always: {},
      condition: { type: "logicalCondition", condition: earlier.current.condition ?? null },
      prompt: { type: "promptCondition", prompt: earlier.current.prompt ?? null },
      otherwise: { type: "logicalCondition", condition: "else" },
    };
    await set({ type: null, condition: null, prompt: null, ...values[chosen] });
    setClicked(undefined);
  }

  const isUnwritten = (way === "condition" || way === "prompt") && edge[way] == null;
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
          value={clicked ?? way}
          onChange={(chosen) => choose(chosen as Way)}
          data={Object.entries(WAYS).map(([value, { label }]) => ({ value, label }))}
        />
      )}
      {(way === "condition" || way === "prompt") && (
        <div>
          <ScriptField
            key={way}
            label={way === "prompt" ? "Description" : "Condition"}
            kind={way === "prompt" ? "template" : "javascript"}
            hint={way === "prompt" ? "The customer asks for a refund." : "input.amount > 100"}
            value={edge[way]}
            seat={{ node: edge.source, after: true }}
            lines={2}
            isInvalid={problem?.severity === "error" && !isUnwritten}
            save={(value, origin) => set({ [way]: value }, origin)}
          />
        </div>
      )}
      {problem && !isUnwritten && (
        <div className="field-fault" role="alert">
          {briefly(problem)}
        </div>
      )}
      <Text fz={12} c="dimmed">
        {isAttachment(edge) ? `Attaches a ${edge.type}. It carries no data.` : WAYS[way].help}
      </Text>
    </Stack>
  );
}
