import { Box, Button, Group, Stack, Text, TextInput } from "@mantine/core";
import { useDebouncedValue } from "@mantine/hooks";
import { MessagesSquare, Search, X } from "lucide-react";
import { type ReactNode, useEffect, useState } from "react";
import { create } from "zustand";
import { api, urlOf } from "../api/client";
import { useAction, useApi, usePages } from "../api/queries";
import type { ConversationSummary } from "../api/types";
import { FlowFilter, showRuns } from "../runs/RunsPage";
import { Confirm, Empty, FlowName, Loaded, MorePages, Page, Tag } from "../ui/components";
import { formatTime, pluralize, withCustomer } from "../ui/format";
import { Bubble, Value } from "../ui/Value";
import { ChatMessages, useChat } from "./ChatMessages";
import { CustomerFacts } from "./CustomerFacts";

const KINDS = { session: "Session", history: "Agent memory" };
const MESSAGES_AT_ONCE = 200;
const paramsOf = ({ id, flow, kind, customer }: ConversationSummary) => ({ id, flow, kind, customer });
const keyOf = (conversation: ConversationSummary) => urlOf("GET /sessions/{id}", paramsOf(conversation));

const useWanted = create<{ customer?: string; id?: string }>(() => ({}));
const showAll = () => useWanted.setState({}, true);

/** Opens the page on one customer's conversations, with this one chosen. */
export function showConversation(customer: string, id?: string) {
  useWanted.setState({ customer, id });
  location.hash = "/conversations";
}

export function ConversationsPage() {
  const wanted = useWanted();
  useEffect(() => showAll, []);
  const [flow, setFlow] = useState<string | null>(null);
  const [search, setSearch] = useState("");
  const [id] = useDebouncedValue(search.trim(), 250);
  const conversations = usePages("GET /sessions", { flow, id, customer: wanted.customer });
  const [chosen, choose] = useState<ConversationSummary>();
  const named = conversations.data?.filter((each) => each.id === wanted.id);
  // An agent sees its history, and not the session of the same id.
  const first = named?.find(({ kind }) => kind === "history") ?? named?.[0] ?? conversations.data?.[0];
  // It stays chosen when another becomes the newest.
  if (!chosen && first) choose(first);
  const tools = (
    <>
      {wanted.customer && (
        <Button variant="default" maw={280} rightSection={<X size={14} />} onClick={showAll}>
          Customer {wanted.customer}
        </Button>
      )}
      <TextInput
        aria-label="Id"
        placeholder="Exact id"
        leftSection={<Search size={14} />}
        value={search}
        onChange={(event) => setSearch(event.target.value)}
      />
      <FlowFilter withTests value={flow} onChange={setFlow} />
    </>
  );
  return (
    <Page title="Conversations" tools={tools}>
      <div className="card flush">
        <Loaded query={conversations}>
          {(items) => {
            const shown = items.find((each) => chosen && keyOf(each) === keyOf(chosen)) ?? items[0];
            return shown ? (
              <div className="conversations">
                <div>
                  <div className="choices">
                    {items.map((each) => (
                      <button
                        type="button"
                        key={keyOf(each)}
                        aria-current={each === shown}
                        onClick={() => choose(each)}
                      >
                        <span className="clipped">
                          <b>{withCustomer(each.id, each.customer)}</b>
                          <Text fz={12} c="dimmed" component="span" display="block" truncate>
                            <FlowName id={each.flow} /> · {formatTime(each.updatedAt)}
                          </Text>
                        </span>
                        <Tag tone={each.kind === "history" ? "info" : "plain"}>{KINDS[each.kind]}</Tag>
                      </button>
                    ))}
                  </div>
                  <MorePages pages={conversations} />
                </div>
                <Transcript key={keyOf(shown)} conversation={shown} />
              </div>
            ) : wanted.customer && wanted.id ? (
              // A message that only went out, such as a notification to staff, has a chat and no session.
              <Box p="md">
                <BesideChat id={wanted.id} customer={wanted.customer}>
                  <Text size="sm" c="dimmed">
                    No conversation is stored.
                  </Text>
                </BesideChat>
              </Box>
            ) : (
              <Empty
                icon={MessagesSquare}
                title={flow || id ? "No conversation matches" : "No conversations yet"}
              >
                Sessions show up here with their memory, and so does what each agent remembers.
              </Empty>
            );
          }}
        </Loaded>
      </div>
    </Page>
  );
}

function Transcript({ conversation }: { conversation: ConversationSummary }) {
  const { id, flow, kind, customer, waitingOn } = conversation;
  const title = withCustomer(id, customer);
  const whole = useApi("GET /sessions/{id}", paramsOf(conversation), {
    queryKey: ["transcript", keyOf(conversation), conversation.updatedAt],
    placeholderData: (earlier) => earlier,
  });
  const [isClearing, setClearing] = useState(false);
  const [count, setCount] = useState(MESSAGES_AT_ONCE);
  const clear = useAction(() => api("DELETE /sessions/{id}", paramsOf(conversation)), "/sessions", "/chats");
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must reach it
    <section aria-label="Messages" tabIndex={0}>
      <Group gap="xs" mb="md" wrap="nowrap">
        <h2 className="clipped">{title}</h2>
        {waitingOn && <Tag tone="info">Waits at {waitingOn.split("/")[1]}</Tag>}
        {kind === "session" && (
          <Button
            variant="default"
            flex="none"
            onClick={() => showRuns({ flow, session: id, customer: customer === id ? "" : customer })}
          >
            Its runs
          </Button>
        )}
        <Button variant="default" flex="none" onClick={() => setClearing(true)}>
          Clear
        </Button>
      </Group>
      {customer && <CustomerFacts customer={customer} flow={flow} />}
      <BesideChat id={id} customer={customer}>
        <Loaded query={whole}>
          {({ items: [{ memory, messages } = { memory: {}, messages: [] }] }) => (
            <Stack gap="md">
              {kind === "session" && Object.keys(memory).length > 0 && (
                <Value title="Memory" value={memory} />
              )}
              {messages.length > count && (
                <Button variant="default" mx="auto" onClick={() => setCount(count + MESSAGES_AT_ONCE)}>
                  {pluralize(messages.length - count, "earlier message")}
                </Button>
              )}
              <div className="bubbles">
                {messages.slice(-count).map((message, index) => (
                  <Bubble key={index} showsRole message={message} />
                ))}
              </div>
              {!messages.length && (
                <Text size="sm" c="dimmed">
                  No messages.
                </Text>
              )}
            </Stack>
          )}
        </Loaded>
      </BesideChat>
      {isClearing && (
        <Confirm
          title={`Clear ${title}?`}
          verb="Clear permanently"
          action={clear}
          onClose={() => setClearing(false)}
        >
          {kind === "session" ? "Its messages and memory are deleted" : "The agent forgets this history"}, and
          the next message starts a new conversation. Its runs are erased too. This cannot be undone.
        </Confirm>
      )}
    </section>
  );
}

/** If the conversation is on a channel, shows what its customer saw beside what the model sees. */
function BesideChat({ id, customer, children }: { id: string; customer: string; children: ReactNode }) {
  const chat = useChat(id, customer);
  if (chat.isPending) return null;
  if (!chat.data?.length) return children;
  return (
    <div className="views">
      <section aria-label="What the customer saw">
        <h3 className="caption">What the customer saw</h3>
        <ChatMessages chat={chat} />
      </section>
      <section aria-label="What the model sees">
        <h3 className="caption">What the model sees</h3>
        {children}
      </section>
    </div>
  );
}
