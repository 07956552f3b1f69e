import type { CompletionContext } from "@codemirror/autocomplete";
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useState } from "react";
import { api } from "../api/client";
import { toJson } from "../api/json";
import { queryClient } from "../api/queries";
import type { Items_Completion_, PreviewRequest, TemplatePreview } from "../api/types";
import { Code } from "../code/Code";
import { useDraft } from "../flow/draft";
import { useView } from "../flow/view";
import { type Kind, read, write } from "./schema";
import { useDebouncedSave } from "./useDebouncedSave";

/** Where a field's templates are evaluated: at a node, or with `after`, on its outgoing edges. */
export interface TemplateScope {
  node: string;
  after?: boolean;
}

interface Props {
  label: string;
  kind: Kind;
  value: unknown;
  save: (value: unknown, origin: string) => Promise<unknown>;
  scope?: TemplateScope;
  hint?: string;
  lines?: number;
  isInvalid?: boolean;
}

/** A template, a script or a structure. It completes from earlier nodes, and previews its value. */
export function ScriptField({ kind, value, save, scope, ...rest }: Props) {
  const draft = useDraft();
  const runId = useView((view) => view.runId);
  const [parseError, setParseError] = useState("");
  const { text, type, flush } = useDebouncedSave(write(value, kind), (typed, origin) => {
    try {
      setParseError("");
      return save(read(typed, kind), origin);
    } catch (error) {
      setParseError(
        `Not saved, because this is not valid YAML: ${(error as Error).message}. If it is text, put it in quotes.`,
      );
    }
  });

  async function complete(context: CompletionContext) {
    const word = context.matchBefore(/[\p{L}\d_$.[\]'"-]*/u);
    const before = context.state.sliceDoc(0, context.pos);
    const isInside = before.lastIndexOf("{{") > before.lastIndexOf("}}");
    if (!scope || !word || !(kind === "javascript" ? word.text || context.explicit : isInside)) return null;
    const { items } = await queryClient.fetchQuery({
      queryKey: ["paths", draft.id, scope, runId],
      queryFn: () =>
        api("POST /flows/{id}/preview", { id: draft.id }, { ...scope, runId }) as Promise<Items_Completion_>,
      staleTime: 2000,
    });
    const isClosed = kind === "javascript" || /^[^{]*\}\}/.test(context.state.sliceDoc(context.pos));
    const options = items.map(({ path, value }, index) => ({
      label: path,
      detail: value ?? undefined,
      apply: isClosed ? path : `${path}}}`,
      boost: -Math.min(index, 98),
    }));
    return { from: word.from, options };
  }

  const language = kind === "template" || kind === "javascript" ? kind : "yaml";
  const isCondition = kind === "javascript";
  const hasTemplate = isCondition
    ? scope?.after && value != null
    : /\{\{|\{(memory|system)\./.test(toJson(value));
  return (
    <>
      <Code {...rest} language={language} value={text} onChange={type} onBlur={flush} complete={complete} />
      {parseError && (
        <div className="field-fault" role="alert">
          {parseError}
        </div>
      )}
      {scope && hasTemplate && !rest.isInvalid && (
        <Preview flow={draft.id} request={{ ...scope, runId, template: value, isCondition }} />
      )}
    </>
  );
}

function Preview({ flow, request }: { flow: string; request: PreviewRequest }) {
  const { data } = useQuery({
    queryKey: ["preview", flow, toJson(request)],
    queryFn: () => api("POST /flows/{id}/preview", { id: flow }, request) as Promise<TemplatePreview>,
    placeholderData: keepPreviousData,
  });
  if (!data) return null;
  const waiting = request.runId
    ? "The latest run has no value for this."
    : "Run the flow once to see the value.";
  return (
    <div className="preview" data-tone={data.error ? "warn" : undefined}>
      <span className="caption">Preview</span>
      <output className={data.value === undefined ? undefined : "preview-value"}>
        {data.value ?? data.error ?? waiting}
      </output>
    </div>
  );
}
