import "../test-runs/test-runs.css";
import { Anchor, Button, Group, Modal, Stack, Text, Textarea } from "@mantine/core";
import { ArrowLeft } from "lucide-react";
import { useState } from "react";
import { Link, type RouteComponentProps } from "wouter";
import { api, path } from "../api/client";
import { useAction, useApi } from "../api/queries";
import type { Handover } from "../api/types";
import { Loaded, Notice, Status, Tag } from "../ui/components";
import { formatTime } from "../ui/format";
import { Bubble } from "../ui/Value";
import { ChatMessages, useChat } from "./ChatMessages";
import { CustomerFacts } from "./CustomerFacts";
import { Card } from "./decisions";
import { sendReply, typeReply, useReplyText } from "./replies";

const POLLING = { refetchInterval: 2000 };
const ENDINGS = {
  returned: "The conversation has been handed back.",
  expired: "Staff were silent for too long, so the agent has the conversation again.",
  withdrawn: "Its run has stopped, so the agent has the conversation again.",
};

const statusOf = ({ status }: Handover) => (status === "open" ? "handover" : status);
/** The id is always shown, because a customer may choose any name. */
const CustomerName = ({ customerName, customer }: Handover) => (
  <>
    {customerName && (
      <>
        <bdi>{customerName.slice(0, 40)}</bdi> ·{" "}
      </>
    )}
    {customer}
  </>
);
const timesOf = ({ askedAt, expiresAt, status }: Handover) =>
  formatTime(askedAt) + (expiresAt && status === "open" ? ` · expires ${formatTime(expiresAt)}` : "");

/** `isBesideRun` adds the reply box, for a page that already shows what the run says. */
export function HandoverCard({ handover, isBesideRun }: { handover: Handover; isBesideRun?: boolean }) {
  const { id, summary, status, lastSender, note } = handover;
  const isOpen = status === "open";
  return (
    <Card {...handover} title={summary} status={statusOf(handover)} times={timesOf(handover)}>
      {note && <Text size="sm">Note: {note}</Text>}
      {isBesideRun && !handover.channel ? (
        <ReplyBox handover={handover} />
      ) : (
        <Group gap="xs">
          <span className="clipped">
            <CustomerName {...handover} />
          </span>
          {isOpen && lastSender && lastSender !== "staff" && <Tag tone="warn">Waits for a reply</Tag>}
          <Button component={Link} to={path`/inbox/${id}`} variant={isOpen ? "filled" : "default"}>
            {isOpen ? "Answer" : "Read"}
          </Button>
        </Group>
      )}
    </Card>
  );
}

export function HandoverPage({ params: { id = "" } }: RouteComponentProps) {
  return (
    <Loaded query={useApi("GET /handovers/{id}", { id }, POLLING)}>
      {(handover) => (
        <div className="handover">
          <header>
            <Group gap="xs" wrap="nowrap">
              <Anchor component={Link} to="/inbox" aria-label="Back to the inbox" display="flex" p={6}>
                <ArrowLeft size={18} />
              </Anchor>
              <h1 className="clipped">
                {handover.customer ? <CustomerName {...handover} /> : handover.chat}
              </h1>
              <Status of={statusOf(handover)} />
            </Group>
            <Text size="sm" lineClamp={3} dir="auto">
              {handover.summary}
            </Text>
            <Text fz={12} c="dimmed">
              {handover.chat} · {timesOf(handover)} ·{" "}
              <Anchor component={Link} to={path`/runs/${handover.runId}`} fz="inherit" underline="always">
                Open run
              </Anchor>
            </Text>
          </header>
          {handover.customer && (
            <CustomerFacts key={handover.customer} customer={handover.customer} flow={handover.flow} />
          )}
          {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must reach it */}
          <div className="chat" role="log" aria-label="Conversation" tabIndex={0}>
            {handover.channel ? <OnChannel {...handover} /> : <InSession {...handover} />}
          </div>
          <ReplyBox key={id} handover={handover} takesFocus />
        </div>
      )}
    </Loaded>
  );
}

function OnChannel({ chat: id, customer }: Handover) {
  const chat = useChat(id, customer);
  return <Loaded query={chat}>{() => <ChatMessages chat={chat} />}</Loaded>;
}

/** A conversation that came through no channel, such as a test run's, is stored only as its session. */
function InSession({ chat: id, flow, customer }: Handover) {
  return (
    <Loaded query={useApi("GET /sessions/{id}", { id, flow, customer, kind: "session" }, POLLING)}>
      {({ items: [session] }) => (
        <div className="bubbles">
          {session?.messages.map((message, index) => (
            <Bubble key={index} showsRole message={message} />
          ))}
        </div>
      )}
    </Loaded>
  );
}

function ReplyBox({ handover: { id, status }, takesFocus }: { handover: Handover; takesFocus?: boolean }) {
  const text = useReplyText(id);
  const send = useAction(() => sendReply(id), "/chats", "/handovers", "/sessions", "/runs");
  const [isHandingBack, setHandingBack] = useState(false);
  // A touch keyboard covers the conversation, and has no Shift+Enter.
  const hasKeys = matchMedia("(pointer: fine)").matches;

  function submit(event: React.SyntheticEvent) {
    event.preventDefault();
    if (status === "open" && !send.isPending) send.mutate();
  }

  return (
    <Stack gap="xs">
      {status !== "open" && (
        <Notice tone="plain">
          {ENDINGS[status]} {text.trim() && "Your reply below was not sent."}
        </Notice>
      )}
      {(status === "open" || text) && (
        <form className="composer reply" onSubmit={submit}>
          <Textarea
            variant="unstyled"
            autosize
            maxRows={8}
            dir="auto"
            autoFocus={takesFocus && hasKeys}
            aria-label="Reply"
            placeholder="Write to the customer"
            value={text}
            onChange={(event) => typeReply(id, event.target.value)}
            onKeyDown={(event) => {
              const isEnter = event.key === "Enter" && !event.shiftKey && !event.nativeEvent.isComposing;
              if (isEnter && hasKeys) submit(event);
            }}
          />
          {status === "open" && (
            <Group gap="xs" justify="end">
              <Button variant="default" onClick={() => setHandingBack(true)}>
                Hand back
              </Button>
              <Button type="submit" disabled={!text.trim()} loading={send.isPending}>
                Send
              </Button>
            </Group>
          )}
        </form>
      )}
      {isHandingBack && (
        <HandBack id={id} hasUnsentText={!!text.trim()} onClose={() => setHandingBack(false)} />
      )}
    </Stack>
  );
}

function HandBack({
  id,
  hasUnsentText,
  onClose,
}: {
  id: string;
  hasUnsentText: boolean;
  onClose: () => void;
}) {
  const [note, setNote] = useState("");
  const handBack = useAction(
    () => api("POST /handovers/{id}/hand-back", { id }, { note: note.trim() || null }).then(onClose),
    "/handovers",
    "/runs",
  );
  return (
    <Modal opened title="Hand back to the agent?" onClose={onClose} closeOnClickOutside={!note}>
      <Stack gap="sm">
        {hasUnsentText && <Notice tone="warn">The reply that you have typed has not been sent.</Notice>}
        <Textarea
          data-autofocus
          autosize
          minRows={2}
          label="Note"
          description="Optional. The agent reads it, along with all that was said. It is not sent to the customer."
          value={note}
          onChange={(event) => setNote(event.target.value)}
        />
        <Group justify="end" gap="xs">
          <Button variant="default" onClick={onClose}>
            Cancel
          </Button>
          <Button loading={handBack.isPending} onClick={() => handBack.mutate()}>
            Hand back
          </Button>
        </Group>
      </Stack>
    </Modal>
  );
}
