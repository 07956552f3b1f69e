/** The conversations of the chat panel: one for each flow's draft, and one for what is live. */

import { create } from "zustand";
import { fromJson, isObject, toText } from "../api/json";
import type { FlowTrigger, Message, RunEvent, RunOutcome } from "../api/types";
import type { Draft } from "../flow/draft";
import { run, withFields } from "./running";

export interface Turn {
  asked: Message;
  /** What has been said for good, and then what is still being written. */
  said: string[];
  writing: string;
  activity?: string;
  outcome?: RunOutcome;
  error?: string;
}

interface Chat {
  session: string;
  turns: Turn[];
}

export const useChats = create<Record<string, Chat | undefined>>(() => ({}));
export const chatKey = (flow: string, isLive: boolean) => `${flow}/${isLive}`;
export const forget = (key: string) => useChats.setState({ [key]: undefined });

export async function send(draft: Draft, trigger: FlowTrigger, isLive: boolean, asked: Message) {
  const key = chatKey(draft.id, isLive);
  const random = [...crypto.getRandomValues(new Uint32Array(2))].map((part) => part.toString(36));
  const { session, turns } = useChats.getState()[key] ?? { session: `editor-${random.join("")}`, turns: [] };
  let turn: Turn = { asked, said: [], writing: "" };
  useChats.setState({ [key]: { session, turns: [...turns, turn] } });

  function update(changes: Partial<Turn>) {
    turn = { ...turn, ...changes };
    if (useChats.getState()[key]?.session === session) {
      useChats.setState({ [key]: { session, turns: [...turns, turn] } });
    }
  }
  try {
    const start = { trigger, isLive, sessionId: session, input: bodyOf(trigger, asked, session) };
    update({ outcome: await run(draft, start, (events) => update(events.reduce(heard, turn))) });
  } catch (error) {
    update({ error: (error as Error).message });
  }
}

/** A flow that never reads `message` gets the text in the first field that it does read. */
function bodyOf({ fields, idFields }: FlowTrigger, { content, attachments }: Message, session: string) {
  const readsMessage = fields.some(([first, ...rest]) => first === "message" && !rest.length);
  const body = { message: content, ...(attachments?.length && { attachments }) };
  return withFields(withFields(body, readsMessage ? [] : fields.slice(0, 1), content), idFields, session);
}

function heard(turn: Turn, event: RunEvent): Turn {
  switch (event.type) {
    case "token":
      return { ...turn, writing: turn.writing + event.text, activity: undefined };
    case "message":
      return { ...turn, said: [...turn.said, event.text], writing: "" };
    case "reset":
      return { ...turn, writing: "" };
    case "tool":
      return { ...turn, writing: "", activity: `Calling ${event.name}` };
    default:
      return turn;
  }
}

/** What the flow said, or else what it answered its webhook with. */
export function answerOf({ response, reply }: RunOutcome): string | undefined {
  if (response !== null || !reply) return response ?? undefined;
  try {
    const body = fromJson(reply.body);
    const [only, ...more] = isObject(body) ? Object.values(body) : [];
    return toText(only !== undefined && !more.length ? only : body, 2);
  } catch {
    return reply.body;
  }
}
