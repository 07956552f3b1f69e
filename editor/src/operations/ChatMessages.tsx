/** A chat as its customer saw it. All of it is shown as text, because anybody can write to a channel. */

import { Anchor, Button, Group, Text } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { Paperclip } from "lucide-react";
import { useEffect, useState } from "react";
import { request } from "../api/client";
import { showError, useAction, usePages } from "../api/queries";
import type { ChannelMessage, FileSummary } from "../api/types";
import { Confirm, MorePages, Status, Tag } from "../ui/components";
import { download } from "../ui/download";
import { formatTime, label } from "../ui/format";
import { PICTURES } from "../ui/Value";

export const useChat = (id: string, customer: string | null) =>
  usePages("GET /chats/{id}/messages", { id, customer }, { isLive: true });

export function ChatMessages({ chat }: { chat: ReturnType<typeof useChat> }) {
  return (
    <div className="bubbles">
      <MorePages pages={chat} />
      {chat.data?.toReversed().map((message) => (
        <div key={message.id} className="bubble" data-role={message.state ? "assistant" : "user"}>
          <Group gap={6} className="caption">
            {label(message.sender)} · {formatTime(message.at)}
            {message.state === "sent" ? " · Sent" : message.state && <Status of={message.state} />}
          </Group>
          <MessageContent message={message} />
          <Remedies message={message} />
        </div>
      ))}
    </div>
  );
}

export function MessageContent({ message }: { message: ChannelMessage }) {
  const { id, text, files, choices, citations } = message;
  return (
    <>
      {files?.map((file, index) => (
        <MessageFile key={index} id={id} index={index} file={file} />
      ))}
      <div dir="auto">{text}</div>
      {choices && (
        <Group gap={4} mt={4} className="offered">
          {choices.map((choice) => (
            <Tag key={choice}>{choice}</Tag>
          ))}
        </Group>
      )}
      {citations && (
        <div className="caption">
          Sources: {citations.map((each) => each.title || each.source).join(", ")}
        </div>
      )}
    </>
  );
}

/** Why a message did not go out, and what staff can do about it. */
export function Remedies({ message: { id, state, cause } }: { message: ChannelMessage }) {
  const [isAsking, setAsking] = useState(false);
  const changes = ["/outbox", "/chats", "/channels"];
  const resend = useAction(
    () => request("POST /outbox/{id}/resend", { id }).finally(() => setAsking(false)),
    ...changes,
  );
  const dismiss = useAction(() => request("POST /outbox/{id}/dismiss", { id }), ...changes);
  const isBusy = resend.isPending || dismiss.isPending;
  if (!state || state === "sent" || state === "queued") return null;
  return (
    <Group gap="xs" justify="end" mt={6}>
      <Text size="sm" flex="1 1 220px" c={state === "dismissed" ? "dimmed" : "var(--bad)"}>
        {cause}
      </Text>
      {state !== "dismissed" && (
        <Group gap="xs">
          <Button variant="default" disabled={isBusy} onClick={() => dismiss.mutate()}>
            Dismiss
          </Button>
          <Button disabled={isBusy} onClick={() => (state === "unknown" ? setAsking(true) : resend.mutate())}>
            Send again
          </Button>
        </Group>
      )}
      {isAsking && (
        <Confirm title="Send it again?" verb="Send anyway" action={resend} onClose={() => setAsking(false)}>
          This message may have arrived already. If it has, it will arrive twice.
        </Confirm>
      )}
    </Group>
  );
}

function MessageFile({ id, index, file }: { id: string; index: number; file: FileSummary }) {
  const name = file.filename || file.mediaType;
  const fetchFile = async () => (await request("GET /messages/{id}/files/{index}", { id, index })).blob();
  const { data: picture } = useQuery({
    queryKey: ["picture", id, index],
    queryFn: fetchFile,
    enabled: PICTURES.test(file.mediaType),
    staleTime: Infinity,
  });
  const [source, setSource] = useState<string>();
  useEffect(() => {
    if (!picture) return;
    const address = URL.createObjectURL(new Blob([picture], { type: file.mediaType }));
    setSource(address);
    return () => URL.revokeObjectURL(address);
  }, [picture, file.mediaType]);
  return (
    <div>
      {source && <img src={source} alt={name} />}
      <Anchor
        component="button"
        fz={12}
        ta="left"
        aria-label={`Download ${name}`}
        onClick={() => fetchFile().then((content) => download(file.filename || "file", content), showError)}
      >
        <Paperclip size={11} /> {name} ({Math.ceil(file.bytes / 1000).toLocaleString()} kB)
      </Anchor>
    </div>
  );
}
