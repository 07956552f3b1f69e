/** The evaluations that this tab has started. They go on while another page is open. */

import { create } from "zustand";
import { stream } from "../api/client";
import type { EvaluationOptions, EvaluationProgress, EvaluationReport } from "../api/types";

interface Evaluation {
  /** Set while it runs. */
  running?: AbortController;
  progress?: EvaluationProgress;
  report?: EvaluationReport;
  error?: string;
}

export const useEvaluations = create<Record<string, Evaluation | undefined>>(() => ({}));

export async function startEvaluation(id: string, options: EvaluationOptions) {
  const update = (change: Evaluation) =>
    useEvaluations.setState((all) => ({ [id]: { ...all[id], ...change } }));
  if (useEvaluations.getState()[id]?.running) return;
  const running = new AbortController();
  update({ running, progress: undefined, error: undefined });
  let error: string | undefined = "The connection ended before the evaluation did.";
  try {
    await stream(
      "POST /evals/{id}/run",
      { id },
      options,
      (events) => {
        for (const event of events) {
          if (event.type === "progress") update({ progress: event });
          else if (event.type === "done") update({ report: event.report });
          if (event.type !== "progress") error = event.type === "error" ? event.error : undefined;
        }
      },
      running.signal,
    );
  } catch (thrown) {
    error = (thrown as Error).message;
  }
  update({ running: undefined, error: running.signal.aborted ? undefined : error });
}
