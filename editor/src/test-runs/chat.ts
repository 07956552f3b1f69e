/** The conversations of the chat panel: one for each flow's draft, and one for what is live. */

import { create } from "zustand";
import { fromJson, isObject, toText } from "../api/json";
import type { FlowTrigger, Message, RunEvent, RunOutcome } from "../api/types";
import type { Draft } from "../flow/draft";
import { run, withFields } from "./startRun";

export interface Turn {
  message: Message;
  /** The finished replies. `partial` is the reply that is still streaming. */
  replies: string[];
  partial: string;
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
export const resetChat = (key: string) => useChats.setState({ [key]: undefined });

export async function send(draft: Draft, trigger: FlowTrigger, isLive: boolean, message: Message) {
  const key = chatKey(draft.id, isLive);
  const random = [...crypto.getRandomValues(new Uint32Array(2))].map((part) => part.toString(36));
  const { session, turns } = useChats.getState()[key] ?? { session: `editor-${random.join("")}`, turns: [] };
  let turn: Turn = { message, replies: [], partial: "" };
  useChats.setState({ [key]: { session, turns: [...turns, turn] } });

  function update(changes: Partial<Turn>) {
    turn = { ...turn, ...changes };
    if (useChats.getState()[key]?.session === session) {
      useChats.setState({ [key]: { session, turns: [...turns, turn] } });
    }
  }
  try {
    const start = { trigger, isLive, sessionId: session, input: bodyOf(trigger, message, session) };
    update({ outcome: await run(draft, start, (events) => update(events.reduce(applyEvent, turn))) });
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

function applyEvent(turn: Turn, event: RunEvent): Turn {
  switch (event.type) {
    case "token":
      return { ...turn, partial: turn.partial + event.text, activity: undefined };
    case "message":
      return { ...turn, replies: [...turn.replies, event.text], partial: "" };
    case "reset":
      return { ...turn, partial: "" };
    case "tool":
      return { ...turn, partial: "", activity: `Calling ${event.name}` };
    default:
      return turn;
  }
}

/** The flow's response, or else the body of its webhook reply. */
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
