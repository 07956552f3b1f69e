/** @jsxImportSource preact */
import type { ComponentChildren } from "preact";
import type { Conversation } from "./conversation";
import { Attachment, summaryOf } from "./Files";
import { Icon } from "./Icon";
import { Link, Markdown } from "./Markdown";
import type { Unsent } from "./outgoing";
import type { Citation, Message } from "./protocol";
import { labels, settings } from "./settings";

const NAMES = { customer: labels.you, agent: labels.agent, staff: labels.staff };
/** A message that comes this long after the one before it shows its time. */
const PAUSE_MINUTES = 30;

export function Turn({ sender, children }: { sender: Message["sender"]; children: ComponentChildren }) {
  return (
    <div class={`turn ${sender}`}>
      <span class={sender === "staff" ? "sender" : "for-readers"}>
        {sender === "staff" && <Icon name="person" />}
        {NAMES[sender]}
      </span>
      {children}
    </div>
  );
}

export const Answer = ({ text }: { text: string }) => (
  <div class="bubble">
    <Markdown text={text} />
  </div>
);

const Plain = ({ text }: { text: string }) => (
  <p class="bubble plain" dir="auto">
    {text}
  </p>
);

interface StoredProps {
  message: Message;
  previous?: Message;
  conversation: Conversation;
  onChoice: () => void;
}

export function StoredMessage({ message, previous, conversation, onChoice }: StoredProps) {
  const Text = message.sender === "customer" ? Plain : Answer;
  const at = new Date(message.at);
  const minutes = ((previous ? +at : Date.now()) - Date.parse((previous ?? message).at)) / 60_000;
  const choose = (text: string, index: number) => {
    if (conversation.offer?.id !== message.id) return;
    conversation.send({ text, files: [], choice: { message: message.id, index } });
    onChoice();
  };
  return (
    <>
      {minutes > PAUSE_MINUTES && (
        <time dateTime={message.at}>
          {at.toLocaleString(settings.language, { dateStyle: "medium", timeStyle: "short" })}
        </time>
      )}
      <Turn sender={message.sender}>
        {message.text.trim() && <Text text={withNumberedCitations(message)} />}
        {message.files?.map((file, index) => (
          <Attachment key={index} file={file} load={() => conversation.file(message, index)} />
        ))}
        {message.citations && <Sources citations={message.citations} />}
        {message.choices && (
          <fieldset class="choices" disabled={conversation.offer?.id !== message.id}>
            {message.choices.map((choice, index) => (
              <button key={index} type="button" dir="auto" onClick={() => choose(choice, index)}>
                {choice}
              </button>
            ))}
          </fieldset>
        )}
      </Turn>
    </>
  );
}

/** A model cites as [manual.pdf p. 3]. That becomes the source's number in the list below the text. */
const withNumberedCitations = ({ text, citations = [] }: Message) =>
  text.replace(/\[([^[\]]+)\](?!\()/g, (whole, cited) => {
    const index = citations.findIndex(
      ({ source, page }) => cited === (page ? `${source} p. ${page}` : source),
    );
    return index < 0 ? whole : `[${index + 1}]`;
  });

const Sources = ({ citations }: { citations: Citation[] }) => (
  <ol class="sources" aria-label={labels.sources}>
    {citations.map(({ source, title, page }, index) => (
      <li key={index}>
        <Link to={source}>
          <bdi>{title || source}</bdi>
          {page ? `, ${labels.page} ${page}` : ""}
        </Link>
      </li>
    ))}
  </ol>
);

export function UnsentMessage({ message, conversation }: { message: Unsent; conversation: Conversation }) {
  const { outgoing } = conversation;
  return (
    <Turn sender="customer">
      {message.text && <Plain text={message.text} />}
      {message.files.map((file, index) => (
        <Attachment key={index} file={summaryOf(file)} load={async () => file} />
      ))}
      {message.state === "sending" ? (
        <span class="state sending">{labels.sending}</span>
      ) : (
        <span class="state failed" role="alert">
          {message.isTooLarge ? labels.tooLarge : labels.failed}{" "}
          <button
            type="button"
            onClick={() => (message.state === "failed" ? outgoing.retry() : outgoing.remove(message))}
          >
            {message.state === "failed" ? labels.retry : labels.remove}
          </button>
        </span>
      )}
    </Turn>
  );
}
