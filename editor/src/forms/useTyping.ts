import { useEffect, useId, useRef, useState } from "react";
import { useDraft } from "../flow/draft";

const PAUSE_MS = 300;

/** Text that answers each key at once, is saved at each pause, and follows changes made elsewhere, such as an undo. */
export function useTyping(
  saved: string,
  save: (text: string, origin: string) => Promise<unknown> | undefined,
) {
  const draft = useDraft();
  const origin = useId();
  const [text, setText] = useState(saved);
  const held = useRef<{ timer: number; send: () => void }>(null);
  const underWay = useRef(0);
  const [refusals, setRefusals] = useState(0);

  const followed = useRef(0);
  useEffect(() => {
    if (held.current || underWay.current) return;
    // After a refusal, such as a conflict, the field must not go on showing what the flow does not hold.
    if (draft.store.getState().origin !== origin || followed.current !== refusals) setText(saved);
    followed.current = refusals;
  }, [saved, refusals, draft, origin]);

  useEffect(() => {
    const send = () => held.current?.send();
    draft.typing.add(send);
    return () => {
      send();
      draft.typing.delete(send);
    };
  }, [draft]);

  function type(typed: string) {
    setText(typed);
    if (held.current) clearTimeout(held.current.timer);
    else draft.countUnsaved(1);
    const send = async () => {
      clearTimeout(held.current?.timer);
      held.current = null;
      underWay.current += 1;
      const saving = save(typed, origin);
      draft.countUnsaved(-1);
      const isRefused = (await saving) === false;
      underWay.current -= 1;
      if (isRefused) setRefusals((count) => count + 1);
    };
    held.current = { timer: window.setTimeout(send, PAUSE_MS), send };
  }

  return { text, type, flush: () => held.current?.send() };
}
