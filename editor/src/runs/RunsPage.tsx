import { Anchor, Button, Select, Table, TextInput } from "@mantine/core";
import { useDebouncedValue } from "@mantine/hooks";
import { List, Search, X } from "lucide-react";
import { Link, useLocation } from "wouter";
import { create } from "zustand";
import { path } from "../api/client";
import { useApi, usePages } from "../api/queries";
import type { RunSummary } from "../api/types";
import { Empty, FlowName, Loaded, MorePages, Page, RUN_STATUSES, Status } from "../ui/components";
import { duration, formatCost, formatTime, testId, withCustomer } from "../ui/format";

type RunStatus = RunSummary["status"];

const NO_FILTER = {
  flow: null as string | null,
  status: null as RunStatus | null,
  session: "",
  customer: "",
};
const useFilter = create(() => NO_FILTER);

export function showRuns(filter: Partial<typeof NO_FILTER>) {
  useFilter.setState({ ...NO_FILTER, ...filter });
  location.hash = "/runs";
}

export function FlowFilter(props: {
  value: string | null;
  onChange: (flow: string | null) => void;
  withTests?: boolean;
}) {
  const flows = useApi("GET /flows", {}).data?.items ?? [];
  const data = flows.flatMap(({ id }) => [
    { value: id, label: id },
    ...(props.withTests ? [{ value: testId(id), label: `${id} (tests)` }] : []),
  ]);
  return (
    <Select
      aria-label="Flow"
      placeholder="All flows"
      w={170}
      searchable
      clearable
      data={data}
      value={props.value}
      onChange={props.onChange}
    />
  );
}

export function RunsPage() {
  const { flow, status, session, customer } = useFilter();
  const [sessionId] = useDebouncedValue(session.trim(), 250);
  const runs = usePages("GET /runs", { flow, status, session: sessionId, customer });
  const [, navigate] = useLocation();
  const tools = (
    <>
      {customer && (
        <Button
          variant="default"
          title="Show all customers"
          rightSection={<X size={14} />}
          onClick={() => useFilter.setState({ customer: "" })}
        >
          Customer {customer}
        </Button>
      )}
      <TextInput
        aria-label="Session id"
        placeholder="Session id"
        leftSection={<Search size={14} />}
        value={session}
        onChange={(event) => useFilter.setState({ session: event.target.value })}
      />
      <FlowFilter withTests value={flow} onChange={(chosen) => useFilter.setState({ flow: chosen })} />
      <Select
        aria-label="Status"
        placeholder="Any status"
        w={170}
        clearable
        maxDropdownHeight={320}
        data={Object.entries(RUN_STATUSES).map(([value, [label]]) => ({ value, label }))}
        value={status}
        onChange={(chosen) => useFilter.setState({ status: chosen as RunStatus | null })}
      />
    </>
  );
  const clear = (
    <Button variant="default" onClick={() => useFilter.setState(NO_FILTER)}>
      Clear the filters
    </Button>
  );
  const empty =
    flow || status || sessionId || customer ? (
      <Empty icon={List} title="No run matches" action={clear} />
    ) : (
      <Empty icon={List} title="No runs yet">
        Each webhook call, message, schedule or test starts one, and it shows up here.
      </Empty>
    );
  return (
    <Page title="Runs" tools={tools}>
      <div className="card flush">
        <Loaded query={runs}>
          {(items) =>
            !items.length ? (
              empty
            ) : (
              <Table className="listing" highlightOnHover layout="fixed">
                <Table.Thead>
                  <Table.Tr>
                    <Table.Th w={190}>Started</Table.Th>
                    <Table.Th w={160}>Status</Table.Th>
                    <Table.Th>Flow</Table.Th>
                    <Table.Th>Trigger</Table.Th>
                    <Table.Th>Session</Table.Th>
                    {["Time", "Tokens", "Cost"].map((name) => (
                      <Table.Th key={name} w={name === "Cost" ? 150 : 96} ta="right">
                        {name}
                      </Table.Th>
                    ))}
                  </Table.Tr>
                </Table.Thead>
                <Table.Tbody>
                  {items.map((run) => (
                    <Table.Tr
                      key={run.id}
                      onClick={({ target }) =>
                        target instanceof HTMLAnchorElement || navigate(path`/runs/${run.id}`)
                      }
                    >
                      <Table.Td>
                        <Anchor component={Link} to={path`/runs/${run.id}`} fz="inherit" c="inherit">
                          {formatTime(run.startedAt)}
                        </Anchor>
                      </Table.Td>
                      <Table.Td>
                        <Status of={run.status} />
                      </Table.Td>
                      <Table.Td>
                        <FlowName id={run.flow} />
                      </Table.Td>
                      <Table.Td>{run.trigger}</Table.Td>
                      <Table.Td c="dimmed">{withCustomer(run.sessionId, run.customer)}</Table.Td>
                      <Table.Td ta="right">{duration(run.seconds)}</Table.Td>
                      <Table.Td ta="right">{run.tokens ? run.tokens.toLocaleString() : "–"}</Table.Td>
                      <Table.Td ta="right">{formatCost([run])}</Table.Td>
                    </Table.Tr>
                  ))}
                </Table.Tbody>
              </Table>
            )
          }
        </Loaded>
        <MorePages pages={runs} />
      </div>
    </Page>
  );
}
