/** @jsxImportSource preact */
import { Fragment } from "preact";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import { Composer } from "./Composer";
import type { Conversation } from "./conversation";
import { Icon } from "./Icon";
import { labels, settings } from "./settings";
import { Stored } from "./storage";
import { Transcript } from "./Transcript";

/** The same query is in widget.css. */
const small = matchMedia("(max-width: 520px), (max-height: 480px)");
const lastRead = new Stored("read");

function Chat({ conversation, onClose }: { conversation?: Conversation; onClose?: () => void }) {
  const Title = onClose ? "h2" : "h1";
  return (
    <>
      <div class="header">
        <div class="column">
          <span class="mark">
            <Icon name="chat" />
          </span>
          <div>
            <Title dir="auto">{settings.title}</Title>
            <p role="status">{conversation?.isOffline && labels.offline}</p>
          </div>
          {onClose && (
            <button type="button" class="round" aria-label={labels.close} onClick={onClose}>
              <Icon name="close" />
            </button>
          )}
        </div>
      </div>
      {conversation ? (
        // The key drops all that the last customer left, such as a text that they did not send.
        <Fragment key={conversation.key}>
          <Transcript conversation={conversation} />
          <Composer conversation={conversation} />
        </Fragment>
      ) : (
        <p class="signed-out">{labels.signIn}</p>
      )}
    </>
  );
}

export const ChatPage = ({ conversation }: { conversation?: Conversation }) => (
  <main class="panel page">
    <Chat conversation={conversation} />
  </main>
);

interface PopupProps {
  conversation?: Conversation;
  isOpen: boolean;
  setOpen: (isOpen: boolean) => void;
}

export function Popup({ conversation, isOpen, setOpen }: PopupProps) {
  const dialog = useRef<HTMLDialogElement>(null);
  const unread = useUnread(conversation, isOpen);
  const close = () => setOpen(false);

  // On a phone it covers the page, so it is modal. Elsewhere the page stays usable beside it.
  useLayoutEffect(() => {
    const element = dialog.current as HTMLDialogElement;
    const show = () => {
      element.close();
      if (isOpen && small.matches) element.showModal();
      else element.open = isOpen;
    };
    show();
    small.onchange = show;
  }, [isOpen]);

  return (
    <>
      <dialog
        ref={dialog}
        class="panel popup"
        aria-label={settings.title}
        onCancel={(event) => event.target === dialog.current && close()}
        onKeyDown={(event) => event.key === "Escape" && !event.isComposing && close()}
      >
        <Chat conversation={conversation} onClose={close} />
      </dialog>
      <button
        type="button"
        class="launcher"
        aria-label={unread ? `${labels.open}. ${labels.unread}: ${unread}` : labels.open}
        aria-haspopup="dialog"
        aria-expanded={isOpen}
        onClick={() => setOpen(!isOpen)}
      >
        <Icon name={isOpen ? "down" : "chat"} />
        {unread > 0 && <span class="badge">{unread}</span>}
      </button>
    </>
  );
}

function useUnread(conversation: Conversation | undefined, isOpen: boolean) {
  const messages = conversation?.messages ?? [];
  const latest = messages.at(-1)?.id;
  const read = lastRead.get();
  useEffect(() => {
    if (latest && (isOpen || !lastRead.get())) lastRead.set(latest);
  }, [latest, isOpen]);
  return isOpen || !read ? 0 : messages.filter((each) => each.sender !== "customer" && each.id > read).length;
}
