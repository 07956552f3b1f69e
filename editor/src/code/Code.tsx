import { acceptCompletion, autocompletion, type CompletionSource } from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap, indentWithTab } from "@codemirror/commands";
import { setDiagnostics } from "@codemirror/lint";
import { diff } from "@codemirror/merge";
import { Transaction } from "@codemirror/state";
import { EditorView, keymap, lineNumbers, placeholder, tooltips } from "@codemirror/view";
import { useEffect, useEffectEvent, useRef } from "react";
import type { FlowProblem } from "../api/types";
import { type Language, setup } from "./setup";

interface Props {
  label: string;
  language: Language;
  value: string;
  onChange: (value: string) => void;
  onBlur?: () => void;
  complete?: CompletionSource;
  hint?: string;
  lines?: number;
  isInvalid?: boolean;
  /** If given, the editor shows a whole file, with line numbers and with these problems marked. */
  problems?: FlowProblem[];
  /** A line to scroll to. */
  reveal?: { line: number };
}

export function Code({ label, language, value, hint = "", lines = 1, problems, reveal, ...props }: Props) {
  const parent = useRef<HTMLDivElement>(null);
  const editor = useRef<EditorView>(null);
  const isFile = problems !== undefined;
  const current = useEffectEvent(() => ({ ...props, value }));

  useEffect(() => {
    const view = new EditorView({
      parent: parent.current ?? undefined,
      doc: current().value,
      extensions: [
        setup(language, label),
        history(),
        hint ? placeholder(hint) : [],
        tooltips({ position: "fixed" }),
        autocompletion({ icons: false, override: [(context) => current().complete?.(context) ?? null] }),
        keymap.of([{ key: "Tab", run: acceptCompletion }, ...defaultKeymap, ...historyKeymap]),
        isFile ? [lineNumbers(), keymap.of([indentWithTab])] : [],
        EditorView.domEventHandlers({ blur: () => current().onBlur?.() }),
        EditorView.updateListener.of(({ transactions, state }) => {
          if (transactions.some((each) => each.docChanged && !each.annotation(Transaction.remote))) {
            current().onChange(state.doc.toString());
          }
        }),
      ],
    });
    editor.current = view;
    return () => view.destroy();
  }, [language, label, hint, isFile]);

  useEffect(() => {
    // Only what differs is replaced, so that the cursor and the scroll position stay.
    const shown = editor.current?.state.doc.toString() ?? value;
    if (shown === value) return;
    const changes = diff(shown, value, { scanLimit: 500 }).map(({ fromA, toA, fromB, toB }) => ({
      from: fromA,
      to: toA,
      insert: value.slice(fromB, toB),
    }));
    const annotations = [Transaction.remote.of(true), Transaction.addToHistory.of(false)];
    editor.current?.dispatch({ changes, annotations });
  }, [value]);

  useEffect(() => {
    const view = editor.current;
    if (!view || !problems) return;
    const diagnostics = problems.map(({ line, severity, message }) => {
      const { from, to, text } = lineOf(view, line);
      return { from: from + text.length - text.trimStart().length, to, severity, message };
    });
    view.dispatch(setDiagnostics(view.state, diagnostics));
  }, [problems]);

  useEffect(() => {
    const view = editor.current;
    if (!view || !reveal) return;
    const anchor = lineOf(view, reveal.line).to;
    view.dispatch({ selection: { anchor }, effects: EditorView.scrollIntoView(anchor, { y: "center" }) });
  }, [reveal]);

  return (
    <div
      ref={parent}
      className={isFile ? "code code-file" : "code code-field"}
      data-language={language}
      data-invalid={props.isInvalid || undefined}
      style={{ "--lines": lines } as React.CSSProperties}
    />
  );
}

function lineOf({ state: { doc } }: EditorView, number: number) {
  return doc.line(Math.max(1, Math.min(number, doc.lines)));
}
