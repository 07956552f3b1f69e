import { useEffect, useId, useRef, useState } from "react";
import { useDraft } from "../flow/draft";

const PAUSE_MS = 300;

/** A field's text. It updates on each key, is saved after a pause, and follows outside changes such as an undo. */
export function useDebouncedSave(
  saved: string,
  save: (text: string, origin: string) => Promise<unknown> | undefined,
) {
  const draft = useDraft();
  const origin = useId();
  const [text, setText] = useState(saved);
  const pending = useRef<{ timer: number; send: () => void }>(null);
  const savesInFlight = useRef(0);
  const [failedSaves, setFailedSaves] = useState(0);

  const followed = useRef(0);
  useEffect(() => {
    if (pending.current || savesInFlight.current) return;
    // After a failed save, such as a conflict, show the saved value again.
    if (draft.store.getState().origin !== origin || followed.current !== failedSaves) setText(saved);
    followed.current = failedSaves;
  }, [saved, failedSaves, draft, origin]);

  useEffect(() => {
    const send = () => pending.current?.send();
    draft.pendingFlushes.add(send);
    return () => {
      send();
      draft.pendingFlushes.delete(send);
    };
  }, [draft]);

  function type(typed: string) {
    setText(typed);
    if (pending.current) clearTimeout(pending.current.timer);
    else draft.countUnsaved(1);
    const send = async () => {
      clearTimeout(pending.current?.timer);
      pending.current = null;
      savesInFlight.current += 1;
      const saving = save(typed, origin);
      draft.countUnsaved(-1);
      const isRefused = (await saving) === false;
      savesInFlight.current -= 1;
      if (isRefused) setFailedSaves((count) => count + 1);
    };
    pending.current = { timer: window.setTimeout(send, PAUSE_MS), send };
  }

  return { text, type, flush: () => pending.current?.send() };
}
