import { MergeView } from "@codemirror/merge";
import { EditorState } from "@codemirror/state";
import { EditorView, lineNumbers } from "@codemirror/view";
import { useEffect, useEffectEvent, useRef } from "react";
import { setup } from "./setup";

interface Props {
  titles: [string, string];
  before: string;
  after: string;
  /** If given, the user can edit the right side, and copy changes to it from the left. */
  onMerge?: (text: string) => void;
}

export function Diff({ titles: [left, right], before, after, onMerge }: Props) {
  const parent = useRef<HTMLDivElement>(null);
  const merged = useEffectEvent((text: string) => onMerge?.(text));
  const merges = !!onMerge;

  useEffect(() => {
    const readOnly = EditorState.readOnly.of(true);
    const reports = EditorView.updateListener.of(
      (update) => update.docChanged && merged(update.state.doc.toString()),
    );
    const view = new MergeView({
      parent: parent.current ?? undefined,
      a: { doc: before, extensions: [setup("yaml", left), lineNumbers(), readOnly] },
      b: { doc: after, extensions: [setup("yaml", right), lineNumbers(), merges ? reports : readOnly] },
      revertControls: merges ? "a-to-b" : undefined,
      collapseUnchanged: before === after ? undefined : { margin: 3, minSize: 4 },
      diffConfig: { scanLimit: 5000, timeout: 300 },
    });
    return () => view.destroy();
  }, [before, after, left, right, merges]);

  return (
    <div className="diff code" data-new={(!before && !merges) || undefined}>
      <div className="diff-titles">
        <span className="caption">{left}</span>
        <span className="caption">{right}</span>
      </div>
      <div ref={parent} />
    </div>
  );
}
