import { Button } from "@mantine/core";
import { useState } from "react";
import type { RunTrace, TraceStep } from "../api/types";
import { duration, realId } from "../ui/format";

const PAGE = 200;

export function Timeline({
  run,
  chosen,
  onChoose,
}: {
  run: RunTrace;
  chosen?: string;
  onChoose: (step: TraceStep) => void;
}) {
  const [shown, setShown] = useState(PAGE);
  const steps = run.steps.filter(({ kind }) => kind === "step" || kind === "route");
  const startOf = (step: TraceStep) => (Date.parse(step.startedAt) - Date.parse(run.startedAt)) / 1000;
  const length = steps.reduce((end, step) => Math.max(end, startOf(step) + step.seconds), 0.001);
  const share = (seconds: number) => `${Math.max(0, (seconds / length) * 100)}%`;
  return (
    <section className="timeline" aria-label="Timeline">
      <h2 className="caption">Timeline</h2>
      <div className="choices">
        {steps.slice(0, shown).map((step, index) => (
          <button type="button" key={index} aria-current={step.key === chosen} onClick={() => onChoose(step)}>
            <span className="clipped timeline-name">
              {step.flow !== run.flow && `${realId(step.flow)}/`}
              {step.node}
              {step.kind === "route"
                ? ` → ${step.to ?? "no edge"}`
                : step.port && step.port !== "main" && ` (${step.port})`}
            </span>
            <span className="timeline-track">
              <span
                data-tone={
                  step.error || step.port === "error" ? "bad" : step.kind === "route" ? "plain" : "info"
                }
                style={{ left: share(startOf(step)), width: share(step.seconds) }}
              />
            </span>
            <span className="timeline-time">{step.error ? "Failed" : duration(step.seconds)}</span>
          </button>
        ))}
        {steps.length > shown && (
          <Button variant="default" mx="auto" onClick={() => setShown(shown + 5 * PAGE)}>
            Show more of {steps.length.toLocaleString()} steps
          </Button>
        )}
      </div>
    </section>
  );
}
