import "./knowledge.css";
import { Group, Text } from "@mantine/core";
import type { ReactNode } from "react";
import { isObject, toText } from "../api/json";
import type { Values } from "../api/types";
import { Notice } from "../ui/components";

type Place = { source?: unknown; page?: unknown };

const placeOf = ({ source, page }: Place) => toText(source) + (page ? `, page ${toText(page)}` : "");

function listed(holder: unknown, field: string): Values[] | undefined {
  const list = isObject(holder) ? holder[field] : undefined;
  return Array.isArray(list) ? list.filter(isObject) : undefined;
}

export function PassageCard(props: { passage: Place & { score?: unknown }; children: ReactNode }) {
  const { passage, children } = props;
  return (
    <div className="passage">
      <Group justify="space-between" wrap="nowrap" align="start" mb={4}>
        <Text size="sm" fw={600}>
          {placeOf(passage)}
        </Text>
        <Text fz={12} c="dimmed" flex="none">
          {typeof passage.score === "number" && `Score ${passage.score.toFixed(2)}`}
        </Text>
      </Group>
      {children}
    </div>
  );
}

/** What a search in a run has found. */
export function FoundPassages({ result }: { result: unknown }) {
  const passages = listed(result, "passages");
  if (passages?.length === 0) return <Text size="sm">Nothing relevant was found.</Text>;
  return passages?.map((passage, index) => (
    <PassageCard key={index} passage={passage}>
      <Text fz={12} lineClamp={3}>
        {toText(passage.text)}
      </Text>
    </PassageCard>
  ));
}

export function Citations({ output }: { output: unknown }) {
  const cited = listed(output, "citations");
  return cited?.length ? <Notice tone="info">Cites {cited.map(placeOf).join("; ")}</Notice> : null;
}
