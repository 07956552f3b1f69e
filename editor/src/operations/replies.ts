/** What staff have typed in each hand-over. It stays in the browser until the server has stored it. */

import { create } from "zustand";
import { api } from "../api/client";

interface Reply {
  /** It changes with the text, so that sending the same reply again is one message. */
  id: string;
  text: string;
}

const useReplies = create<Record<string, Reply>>(() => ({}));
const keyOf = (handover: string) => `headrace.reply:${handover}`;

function replyIn(handover: string): Reply {
  const stored = () => JSON.parse(localStorage.getItem(keyOf(handover)) ?? '{"id": "", "text": ""}');
  return useReplies.getState()[handover] ?? stored();
}

export const useReplyText = (handover: string) => useReplies(() => replyIn(handover).text);

export function typeReply(handover: string, text: string) {
  const reply = { id: crypto.getRandomValues(new Uint32Array(4)).join("-"), text };
  useReplies.setState({ [handover]: reply });
  if (text) localStorage.setItem(keyOf(handover), JSON.stringify(reply));
  else localStorage.removeItem(keyOf(handover));
}

export async function sendReply(handover: string) {
  const sent = replyIn(handover);
  if (!sent.text.trim()) return;
  await api("POST /handovers/{id}/messages", { id: handover }, sent);
  // What was typed while it was being sent is the start of the next reply.
  const { text } = replyIn(handover);
  if (text.startsWith(sent.text)) typeReply(handover, text.slice(sent.text.length));
}
