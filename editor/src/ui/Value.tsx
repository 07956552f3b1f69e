import { Anchor } from "@mantine/core";
import { useClipboard } from "@mantine/hooks";
import { Check, Copy } from "lucide-react";
import { useMemo, useState } from "react";
import { toText } from "../api/json";
import type { Message } from "../api/types";
import { IconButton } from "./components";
import { label } from "./format";

const SHOWN_AT_FIRST = 10_000;

/** Any value from a run, always as text. */
export function Value({ title, value }: { title: string; value: unknown }) {
  const text = useMemo(() => toText(value, 2), [value]);
  const [isWhole, setWhole] = useState(false);
  const clipboard = useClipboard();
  const isCut = !isWhole && text.length > SHOWN_AT_FIRST;
  return (
    <div className="value">
      <div className="value-title">
        <span className="caption">{title}</span>
        <IconButton
          label={`Copy ${title.toLowerCase()}`}
          icon={clipboard.copied ? Check : Copy}
          onClick={() => clipboard.copy(text)}
        />
      </div>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must reach it */}
      <pre tabIndex={0}>{isCut ? `${text.slice(0, SHOWN_AT_FIRST)}…` : text}</pre>
      {isCut && (
        <Anchor component="button" size="xs" onClick={() => setWhole(true)}>
          Show all {text.length.toLocaleString()} characters
        </Anchor>
      )}
    </div>
  );
}

export const PICTURES = /^image\/(png|jpeg|gif|webp)$/;

/** The role may also be a heading of the caller's own, such as "tools". */
type ShownMessage = Omit<Message, "role"> & { role: string };

export function Bubble({ message, showsRole }: { message: ShownMessage; showsRole?: boolean }) {
  return (
    <div className="bubble" data-role={message.role}>
      {showsRole && (
        <div className="caption">{label(message.role) + (message.name ? ` · ${message.name}` : "")}</div>
      )}
      {message.attachments?.map(({ url, data, mediaType = "", filename }, index) =>
        PICTURES.test(mediaType) ? (
          <img key={index} alt="Attachment" src={`data:${mediaType};base64,${data}`} />
        ) : (
          <code key={index}>{url ?? filename ?? mediaType}</code>
        ),
      )}
      <div dir="auto">{message.content}</div>
      {message.toolCalls?.map((call, index) => (
        <code key={index}>{`${call.name}(${toText(call.arguments)})`}</code>
      ))}
    </div>
  );
}
