/** @jsxImportSource preact */
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import type { Conversation } from "./conversation";
import { Answer, StoredMessage, Turn, UnsentMessage } from "./Messages";
import { labels, settings } from "./settings";

const NEAR_THE_END = 40;

export function Transcript({ conversation }: { conversation: Conversation }) {
  const { messages, draft, isTyping, hasEarlier } = conversation;
  const unsent = conversation.outgoing.messages.filter((each) => !each.isShown);
  const scroller = useScrollingToTheEnd(conversation.outgoing.messages.at(-1)?.id);
  const keepFocus = () => scroller.current?.focus({ preventScroll: true });
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: a keyboard must be able to scroll it.
    <section class="transcript" ref={scroller} tabIndex={0} aria-label={settings.title}>
      <div class="column">
        {hasEarlier && <Earlier conversation={conversation} />}
        {!hasEarlier && settings.greeting && (
          <Turn sender="agent">
            <Answer text={settings.greeting} />
          </Turn>
        )}
        {/* A screen reader reads what is added to a log. This one begins with the history, and holds no draft. */}
        {conversation.isLoaded && (
          <div role="log">
            {messages.map((message, index) => (
              <StoredMessage
                key={message.id}
                message={message}
                previous={messages[index - 1]}
                conversation={conversation}
                onChoice={keepFocus}
              />
            ))}
          </div>
        )}
        {unsent.map((message) => (
          <UnsentMessage key={message.id} message={message} conversation={conversation} />
        ))}
        {isTyping && (
          <Turn sender="agent">
            {draft.trim() ? (
              <Answer text={draft} />
            ) : (
              <span class="bubble dots" role="img" aria-label={labels.typing}>
                <i />
                <i />
                <i />
              </span>
            )}
          </Turn>
        )}
      </div>
    </section>
  );
}

function Earlier({ conversation }: { conversation: Conversation }) {
  const [hasFailed, setFailed] = useState(false);
  const load = () => {
    setFailed(false);
    conversation.loadEarlier().catch(() => setFailed(true));
  };
  return (
    <button type="button" class="earlier" onClick={load}>
      {hasFailed ? `${labels.unavailable} ${labels.retry}` : labels.earlier}
    </button>
  );
}

/** Stays at the end as the content grows, unless the reader has scrolled up. Their own message brings them back. */
function useScrollingToTheEnd(latestOwn: string | undefined) {
  const scroller = useRef<HTMLElement>(null);
  const isFollowing = useRef(true);
  useLayoutEffect(() => {
    if (latestOwn) isFollowing.current = true;
  }, [latestOwn]);
  useLayoutEffect(() => {
    const element = scroller.current as HTMLElement;
    let top = 0;
    element.onscroll = () => {
      const isAtTheEnd = element.scrollHeight - element.scrollTop - element.clientHeight < NEAR_THE_END;
      if (isAtTheEnd || element.scrollTop < top) isFollowing.current = isAtTheEnd;
      top = element.scrollTop;
    };
    const observer = new ResizeObserver(() => {
      if (isFollowing.current) element.scrollTop = element.scrollHeight;
    });
    for (const each of [element, ...element.children]) observer.observe(each);
    return () => observer.disconnect();
  }, []);
  return scroller;
}
