import { Button, Group, Modal, Pagination, Stack, Switch, Table, Text, UnstyledButton } from "@mantine/core";
import { Download } from "lucide-react";
import { Fragment, useState } from "react";
import { toText } from "../api/json";
import type { CaseReport, EvaluationReport, TrialReport, VariantReport } from "../api/types";
import { Notice, Tag } from "../ui/components";
import { download } from "../ui/download";
import { compact, duration, formatCost, label } from "../ui/format";
import { Bubble } from "../ui/Value";

const CASES_AT_ONCE = 50;

export const percent = (share: number) =>
  share.toLocaleString(undefined, { style: "percent", maximumFractionDigits: 1 });
const latency = (seconds: number | null) => (seconds === null ? "–" : duration(seconds));
const alwaysPasses = (each?: CaseReport) => each?.passes === each?.trials.length;

const FIGURES: Record<string, (variant: VariantReport) => string> = {
  "Trials that passed": ({ passRate }) => percent(passRate),
  "Cases that always passed": ({ alwaysPassRate }) => percent(alwaysPassRate),
  "Median answer time": ({ median }) => latency(median),
  "95th percentile": ({ p95 }) => latency(p95),
  Tokens: ({ tokens }) => compact(tokens),
  Cost: (variant) => formatCost([variant]),
};

export function Report({ report }: { report: EvaluationReport }) {
  const { variants, overhead } = report;
  const [opened, open] = useState<CaseReport>();
  const [onlyFailures, setOnlyFailures] = useState(false);
  const [page, setPage] = useState(1);
  const rows = (variants[0]?.cases ?? [])
    .map((_, index) => variants.flatMap(({ cases }) => cases[index] ?? []))
    .filter((sides) => !onlyFailures || !sides.every(alwaysPasses));
  const pages = Math.ceil(rows.length / CASES_AT_ONCE);
  return (
    <>
      {report.warnings.length > 0 && <Notice tone="warn">{report.warnings.join("\n")}</Notice>}
      <Table.ScrollContainer minWidth={320 + 160 * variants.length} type="native">
        <Table layout="fixed" aria-label="Results">
          <Table.Thead>
            <Table.Tr>
              <Table.Td w="40%" />
              {variants.map(({ name, passed }) => (
                <Table.Th key={name}>
                  {name} <Tag tone={passed ? "good" : "bad"}>{passed ? "Passed" : "Below the threshold"}</Tag>
                </Table.Th>
              ))}
            </Table.Tr>
          </Table.Thead>
          <Table.Tbody>
            {Object.entries(FIGURES).map(([name, figure]) => (
              <Table.Tr key={name}>
                <Table.Th scope="row" className="caption">
                  {name}
                </Table.Th>
                {variants.map((variant) => (
                  <Table.Td key={variant.name}>{figure(variant)}</Table.Td>
                ))}
              </Table.Tr>
            ))}
            {rows.slice((page - 1) * CASES_AT_ONCE, page * CASES_AT_ONCE).map((sides, row) => (
              <Table.Tr key={row}>
                <Table.Th scope="row" fw={400} dir="auto">
                  {sides[0]?.name}
                </Table.Th>
                {sides.map((each, index) => (
                  <Table.Td key={index}>
                    <UnstyledButton title="Show its trials" onClick={() => open(each)}>
                      <Tag dot tone={alwaysPasses(each) ? "good" : each.passes ? "warn" : "bad"}>
                        {each.passes} of {each.trials.length} passed
                      </Tag>
                    </UnstyledButton>
                  </Table.Td>
                ))}
              </Table.Tr>
            ))}
          </Table.Tbody>
        </Table>
      </Table.ScrollContainer>
      <Group>
        <Switch
          label="Only failures"
          checked={onlyFailures}
          onChange={({ target }) => {
            setOnlyFailures(target.checked);
            setPage(1);
          }}
        />
        {pages > 1 && (
          <Pagination size="sm" withControls={false} total={pages} value={page} onChange={setPage} />
        )}
        <Text size="sm" c="dimmed" flex={1} ta="right">
          {overhead.tokens > 0 &&
            `The judge and the simulated customer used ${compact(overhead.tokens)} more tokens. Cost: ${formatCost([overhead])}`}
        </Text>
        <Button
          variant="default"
          leftSection={<Download size={14} />}
          onClick={() => download(`${report.id}.json`, new Blob([toText(report, 2)]))}
        >
          Download
        </Button>
      </Group>
      {opened && (
        <Modal opened size="xl" title={opened.name} onClose={() => open(undefined)}>
          <Stack className="evaluation">
            <span className="caption">{opened.location}</span>
            {opened.trials.map((trial, index) => (
              <Trial key={index} number={index + 1} trial={trial} />
            ))}
          </Stack>
        </Modal>
      )}
    </>
  );
}

function Trial({ number, trial }: { number: number; trial: TrialReport }) {
  return (
    <Stack gap="xs">
      <h3>
        Trial {number} <Tag tone={trial.passed ? "good" : "bad"}>{trial.passed ? "Passed" : "Failed"}</Tag>
      </h3>
      {trial.failures.length > 0 && <Notice tone="bad">{trial.failures.join("\n")}</Notice>}
      {trial.remarks.length > 0 && <Notice tone="warn">{trial.remarks.join("\n")}</Notice>}
      {trial.verdicts.map(
        ({ criterion, met, reason }, index) =>
          met && <Notice key={index} tone="good">{`The judge passed "${criterion}": ${reason}`}</Notice>,
      )}
      <div className="bubbles">
        {trial.turns.map(({ action, input, path, calls, citations, response }, index) => (
          <Fragment key={index}>
            {action === "send" && <Bubble message={{ role: "user", content: messageIn(input) }} />}
            <Bubble
              message={{
                role: "steps",
                content: [
                  [...(action === "send" ? [] : [label(action)]), ...path].join(" → "),
                  ...calls.map((each) => `${each.call}(${toText(each.arguments)})`),
                  ...citations.map((each) => `Cites ${toText(each)}`),
                ].join("\n"),
              }}
            />
            {response && <Bubble message={{ role: "assistant", content: response }} />}
          </Fragment>
        ))}
      </div>
    </Stack>
  );
}

function messageIn(input: unknown): string {
  return toText((input as { message?: unknown } | null)?.message ?? input);
}
