import { Button, Group, Text, Textarea, TextInput } from "@mantine/core";
import { Pencil, Plus, Trash2 } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import { useAction, useApi } from "../api/queries";
import type { Correction, Fact } from "../api/types";
import { Confirm, IconButton, Loaded, Tag } from "../ui/components";
import { formatTime, isTest } from "../ui/format";

const TRUSTS = { verified: "", named: "Unverified caller", test: "Test runs" };

/** What is remembered about a customer. A fact that is added beside a test conversation is for test runs. */
export function CustomerFacts({ customer, flow }: { customer: string; flow: string }) {
  const facts = useApi("GET /customer-memory/{id}", { id: customer }, { refetchInterval: 5000 });
  const [isAdding, setAdding] = useState(false);
  return (
    <details className="customer-facts">
      <summary>Facts about the customer {facts.data && `(${facts.data.items.length})`}</summary>
      <Loaded query={facts}>
        {({ items }) => (
          <ul>
            {items.map((fact) => (
              <FactRow key={`${fact.trust}/${fact.name}`} customer={customer} fact={fact} />
            ))}
            <li>
              {isAdding ? (
                <FactForm
                  customer={customer}
                  fact={{ name: "", value: "", trust: isTest(flow) ? "test" : null }}
                  onClose={() => setAdding(false)}
                />
              ) : (
                <Button variant="default" leftSection={<Plus size={14} />} onClick={() => setAdding(true)}>
                  Add a fact
                </Button>
              )}
            </li>
          </ul>
        )}
      </Loaded>
    </details>
  );
}

function FactRow({ customer, fact }: { customer: string; fact: Fact }) {
  const { name, value, author, trust, updatedAt } = fact;
  const [doing, setDoing] = useState<"correct" | "erase">();
  const close = () => setDoing(undefined);
  const erase = useAction(
    () => api("DELETE /customer-memory/{id}", { id: customer, name }),
    "/customer-memory",
  );
  return (
    <li>
      {doing === "correct" ? (
        <FactForm customer={customer} fact={{ name, value, trust }} onClose={close} />
      ) : (
        <>
          <div>
            <Text size="sm" dir="auto">
              <b>{name}:</b> {value}
            </Text>
            <Text fz={12} c="dimmed">
              Written by {author === "staff" ? "staff" : "the model"} · {formatTime(updatedAt)}
            </Text>
          </div>
          {TRUSTS[trust] && <Tag>{TRUSTS[trust]}</Tag>}
          <IconButton label={`Correct ${name}`} icon={Pencil} onClick={() => setDoing("correct")} />
          <IconButton label={`Erase ${name}`} icon={Trash2} onClick={() => setDoing("erase")} />
        </>
      )}
      {doing === "erase" && (
        <Confirm title={`Erase ${name}?`} verb="Erase" action={erase} onClose={close}>
          Every fact of this name about {customer} is erased. The model may learn it again.
        </Confirm>
      )}
    </li>
  );
}

function FactForm({ customer, fact, onClose }: { customer: string; fact: Correction; onClose: () => void }) {
  const [typed, setTyped] = useState(fact);
  const save = useAction(
    () => api("PUT /customer-memory/{id}", { id: customer }, typed).then(onClose),
    "/customer-memory",
  );

  function submit(event: React.SyntheticEvent) {
    event.preventDefault();
    save.mutate();
  }

  return (
    <form onSubmit={submit}>
      <TextInput
        label="Name"
        autoFocus={!fact.name}
        readOnly={!!fact.name}
        value={typed.name}
        onChange={(event) => setTyped({ ...typed, name: event.target.value })}
      />
      <Textarea
        label="Value"
        description="A model cannot change what staff have written."
        autosize
        maxRows={4}
        dir="auto"
        autoFocus={!!fact.name}
        value={typed.value}
        onChange={(event) => setTyped({ ...typed, value: event.target.value })}
      />
      <Group gap="xs" justify="end">
        <Button variant="default" onClick={onClose}>
          Cancel
        </Button>
        <Button type="submit" disabled={!typed.name.trim() || !typed.value.trim()} loading={save.isPending}>
          Save
        </Button>
      </Group>
    </form>
  );
}
