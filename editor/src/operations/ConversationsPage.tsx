import { Button, Group, Stack, Text, TextInput } from "@mantine/core";
import { useDebouncedValue } from "@mantine/hooks";
import { MessagesSquare, Search } from "lucide-react";
import { useState } from "react";
import { api, urlOf } from "../api/client";
import { useAction, useApi, usePages } from "../api/queries";
import type { ConversationSummary } from "../api/types";
import { FlowFilter, showRuns } from "../runs/RunsPage";
import { Confirm, Empty, FlowName, Loaded, MorePages, Page, Tag } from "../ui/components";
import { formatTime, pluralize, withCustomer } from "../ui/format";
import { Bubble, Value } from "../ui/Value";

const KINDS = { session: "Session", history: "Agent memory" };
const MESSAGES_AT_ONCE = 200;
const paramsOf = ({ id, flow, kind, customer }: ConversationSummary) => ({ id, flow, kind, customer });
const keyOf = (conversation: ConversationSummary) => urlOf("GET /sessions/{id}", paramsOf(conversation));

export function ConversationsPage() {
  const [flow, setFlow] = useState<string | null>(null);
  const [search, setSearch] = useState("");
  const [id] = useDebouncedValue(search.trim(), 250);
  const conversations = usePages("GET /sessions", { flow, id });
  const [chosen, choose] = useState<ConversationSummary>();
  const newest = conversations.data?.[0];
  // It stays chosen when another becomes the newest.
  if (!chosen && newest) choose(newest);
  const tools = (
    <>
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
  const clear = useAction(() => api("DELETE /sessions/{id}", paramsOf(conversation)), "/sessions");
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
      <Loaded query={whole}>
        {({ items: [{ memory, messages } = { memory: {}, messages: [] }] }) => (
          <Stack gap="md">
            {kind === "session" && Object.keys(memory).length > 0 && <Value title="Memory" value={memory} />}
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
