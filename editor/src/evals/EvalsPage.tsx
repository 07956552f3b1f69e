import "./evals.css";
import { Button, Group, NumberInput, Progress, Select, Stack, Text } from "@mantine/core";
import { ListChecks, Play, Square } from "lucide-react";
import { useState } from "react";
import { useApi } from "../api/queries";
import type { EvaluationOptions, EvaluationSummary } from "../api/types";
import { ModelField } from "../forms/ModelField";
import { Empty, Help, Loaded, Notice, Page } from "../ui/components";
import { pluralize } from "../ui/format";
import { startEvaluation, useEvaluations } from "./evaluations";
import { percent, Report } from "./Report";

const VERSIONS = [
  { value: "files", label: "Files on disk" },
  { value: "drafts", label: "With drafts" },
  { value: "deployed", label: "Deployed" },
  { value: "deployed drafts", label: "Deployed and drafts" },
];

export default function EvalsPage() {
  const evaluations = useApi("GET /evals", {});
  return (
    <Page title="Evaluations">
      <Loaded query={evaluations}>
        {({ items }) => (
          <Stack>
            {items.map((each) => (
              <Evaluation key={each.file} summary={each} />
            ))}
            {!items.length && (
              <div className="card">
                <Empty icon={ListChecks} title="No evaluations yet">
                  <Help text="A file in the project's `evals` folder lists cases and how to grade them. The support starter has one." />
                </Empty>
              </div>
            )}
          </Stack>
        )}
      </Loaded>
    </Page>
  );
}

function Evaluation({ summary }: { summary: EvaluationSummary }) {
  const { id, name, file, cases, usesConversations, threshold, problems } = summary;
  const { running, progress, report, error } = useEvaluations((all) => all[id]) ?? {};
  const facts = [
    file,
    cases > 0 && pluralize(cases, "case"),
    usesConversations && "stored conversations",
    threshold !== null && `threshold ${percent(threshold)}`,
  ];
  const fault = problems.map((each) => `${each.file}:${each.line}: ${each.message}`).join("\n") || error;
  return (
    <Stack component="section" className="card evaluation" aria-label={name}>
      <div>
        <h2>{name}</h2>
        <Text size="sm" c="dimmed">
          {facts.filter(Boolean).join(" · ")}
        </Text>
      </div>
      {!problems.length && (
        <Options
          repeat={summary.repeat ?? 1}
          isRunning={!!running}
          onRun={(options) => startEvaluation(id, options)}
        />
      )}
      {fault && <Notice tone="bad">{fault}</Notice>}
      {running && (
        <Group wrap="nowrap">
          <Progress
            flex={1}
            aria-label="Progress"
            value={progress ? (100 * progress.done) / progress.total : 0}
          />
          <Text size="sm" c="dimmed">
            {progress
              ? `${progress.done} of ${progress.total} trials, ${progress.failed} failed`
              : "Starting"}
          </Text>
          <Button variant="default" leftSection={<Square size={14} />} onClick={() => running.abort()}>
            Stop
          </Button>
        </Group>
      )}
      {report && !running && !fault && <Report report={report} />}
    </Stack>
  );
}

function Options(props: { repeat: number; isRunning: boolean; onRun: (options: EvaluationOptions) => void }) {
  const [model, setModel] = useState("");
  const [other, setOther] = useState("");
  const [versions, setVersions] = useState("files");
  const [repeat, setRepeat] = useState<number | string>(props.repeat);
  const run = () =>
    props.onRun({
      models: [model, model.trim() && other].map((each) => each.trim()).filter(Boolean),
      versions: versions === "files" ? [] : versions.split(" "),
      repeat: Number(repeat) || null,
    });
  return (
    <Group align="start" gap="xs">
      <ModelField
        label="Model"
        placeholder="The flows' own"
        flex={1}
        miw={200}
        value={model}
        onChange={setModel}
      />
      <ModelField
        label="Compare with"
        placeholder="Another model"
        flex={1}
        miw={200}
        disabled={!model.trim()}
        value={other}
        onChange={setOther}
      />
      <Select
        label="Flows"
        w={190}
        data={VERSIONS}
        value={versions}
        onChange={(to) => to && setVersions(to)}
      />
      <NumberInput
        label="Repeats"
        w={80}
        min={1}
        max={100}
        allowDecimal={false}
        value={repeat}
        onChange={setRepeat}
      />
      <Button
        className="beside-fields"
        leftSection={<Play size={14} />}
        disabled={props.isRunning}
        onClick={run}
      >
        Run
      </Button>
    </Group>
  );
}
