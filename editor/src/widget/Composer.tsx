/** @jsxImportSource preact */
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Conversation } from "./conversation";
import { Icon } from "./Icon";
import { totalBytes } from "./outgoing";
import { labels, settings } from "./settings";

const { limits } = settings;
/** What a browser reports for any key while an input method, such as one for Japanese, is at work. */
const COMPOSING = 229;

export function Composer({ conversation }: { conversation: Conversation }) {
  const [text, setText] = useState(conversation.drafts.text);
  const [files, setFiles] = useState<File[]>([]);
  const field = useRef<HTMLTextAreaElement>(null);
  const picker = useRef<HTMLInputElement>(null);
  const isTooLarge =
    text.length > limits.characters || files.length > limits.files || totalBytes(files) > limits.bytes;
  let canSend = !isTooLarge && Boolean(text.trim() || files.length);

  useLayoutEffect(() => {
    conversation.drafts.text = text;
  }, [text]);
  useLayoutEffect(() => {
    const element = field.current as HTMLTextAreaElement;
    element.style.height = "";
    if (element.value && element.scrollHeight) element.style.height = `${element.scrollHeight}px`;
  }, [text]);

  const send = (event: Event) => {
    event.preventDefault();
    if (!canSend) return;
    canSend = false; // A second click may come before the empty field is drawn.
    conversation.send({ text: text.trim(), files });
    setText("");
    setFiles([]);
    field.current?.focus();
  };
  const attach = (event: Event, given: FileList | null | undefined) => {
    if (!settings.uploads || !given?.length) return;
    event.preventDefault();
    setFiles([...files, ...given]);
  };
  const detach = (file: File) => {
    setFiles(files.filter((each) => each !== file));
    field.current?.focus();
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== COMPOSING)
      send(event);
  };

  return (
    <form
      class="composer column"
      onSubmit={send}
      onDragOver={(event) => event.preventDefault()}
      onDrop={(event) => attach(event, event.dataTransfer?.files)}
    >
      {isTooLarge && (
        <p class="state failed" role="alert">
          {labels.tooLarge}
        </p>
      )}
      {files.length > 0 && (
        <ul class="attached">
          {files.map((file, index) => (
            <li key={index}>
              <bdi class="name">{file.name}</bdi>
              <button
                type="button"
                class="round"
                aria-label={`${labels.remove} ${file.name}`}
                onClick={() => detach(file)}
              >
                <Icon name="close" />
              </button>
            </li>
          ))}
        </ul>
      )}
      <div class="box">
        <textarea
          ref={field}
          rows={1}
          dir={text ? "auto" : undefined}
          enterkeyhint="send"
          aria-label={labels.message}
          placeholder={labels.message}
          value={text}
          onInput={(event) => setText(event.currentTarget.value)}
          onKeyDown={onKeyDown}
          // A copy from a spreadsheet holds both text and a picture of it.
          onPaste={(event) =>
            event.clipboardData?.getData("text") || attach(event, event.clipboardData?.files)
          }
        />
        {settings.uploads && (
          <button
            type="button"
            class="round"
            aria-label={labels.attach}
            onClick={() => picker.current?.click()}
          >
            <Icon name="attach" />
          </button>
        )}
        <button type="submit" class="round send" aria-label={labels.send} aria-disabled={!canSend}>
          <Icon name="send" />
        </button>
      </div>
      <input
        ref={picker}
        type="file"
        multiple
        hidden
        onChange={(event) => {
          attach(event, event.currentTarget.files);
          event.currentTarget.value = "";
        }}
      />
    </form>
  );
}
