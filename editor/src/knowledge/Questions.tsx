import { Button, Group, Highlight, Text, TextInput } from "@mantine/core";
import { Search } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import { useAction } from "../api/queries";
import type { ExplainedPassage } from "../api/types";
import { Notice, Tag } from "../ui/components";
import { PassageCard } from "./passages";

const percent = (share: number) => `${Math.round(share * 100)}%`;

export function Questions({ name }: { name: string }) {
  const [query, setQuery] = useState("");
  const [customer, setCustomer] = useState("");
  const search = useAction(() =>
    api("POST /knowledge/{name}/search", { name }, { query, customer: customer.trim() || null }),
  );
  const found = search.data;
  return (
    <section className="card" aria-label="Search">
      <h2>What a question finds</h2>
      <form
        onSubmit={(event) => {
          event.preventDefault();
          search.mutate();
        }}
      >
        <Group gap="xs" my="sm" wrap="nowrap">
          <TextInput
            flex={1}
            aria-label="Question"
            placeholder="Ask as a customer would"
            leftSection={<Search size={14} />}
            value={query}
            onChange={(event) => setQuery(event.target.value)}
          />
          <TextInput
            w={130}
            aria-label="Customer"
            placeholder="Customer id"
            value={customer}
            onChange={(event) => setCustomer(event.target.value)}
          />
          <Button type="submit" loading={search.isPending} disabled={!query.trim()}>
            Search
          </Button>
        </Group>
      </form>
      {found?.passages.length === 0 && (
        <Notice tone="plain">Nothing is relevant, so an agent would get no passages.</Notice>
      )}
      {found?.passages.map((passage, index) => (
        <Explained key={index} passage={passage} />
      ))}
      {!!found?.rejected.length && (
        <details>
          <summary>Closest of those that were not relevant enough</summary>
          {found.rejected.map((passage, index) => (
            <Explained key={index} passage={passage} />
          ))}
        </details>
      )}
    </section>
  );
}

function Explained({ passage }: { passage: ExplainedPassage }) {
  const { text, matched, words, meaning } = passage;
  return (
    <PassageCard passage={passage}>
      <Highlight size="sm" highlight={matched}>
        {text}
      </Highlight>
      <Group gap="xs" mt={6}>
        <Tag tone="info">Meaning {percent(meaning)}</Tag>
        <Tag tone="info">Words {percent(words)}</Tag>
        <Text fz={12} c="dimmed">
          {matched.length ? `Has ${matched.join(", ")}` : "Has none of its words"}
        </Text>
      </Group>
    </PassageCard>
  );
}
