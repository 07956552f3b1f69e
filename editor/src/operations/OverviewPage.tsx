import type { Period } from "../api/types";
import "@mantine/charts/styles.layer.css";
import { BarChart, LineChart } from "@mantine/charts";
import { Group, SegmentedControl, Text } from "@mantine/core";
import { ChartColumn } from "lucide-react";
import { type ReactNode, useState } from "react";
import { useApi } from "../api/queries";
import { FlowFilter } from "../runs/RunsPage";
import { Empty, Loaded, Page } from "../ui/components";
import { cacheUse, compact, dollars, duration, formatCost } from "../ui/format";
import { Channels } from "./Channels";

const CLOCK = { hour: "numeric", minute: "2-digit" } as const;
const RANGES = {
  Hour: { seconds: 120, count: 30, format: CLOCK },
  Day: { seconds: 3600, count: 24, format: CLOCK },
  Week: { seconds: 6 * 3600, count: 28, format: { weekday: "short", hour: "numeric" } },
  Month: { seconds: 86400, count: 30, format: { month: "short", day: "numeric" } },
} as const;

export default function OverviewPage() {
  const [range, setRange] = useState<keyof typeof RANGES>("Day");
  const [flow, setFlow] = useState<string | null>(null);
  const { format, ...periods } = RANGES[range];
  const offset = -60 * new Date().getTimezoneOffset();
  const overview = useApi(
    "GET /overview",
    { ...periods, offset, flow },
    {
      refetchInterval: 30_000,
    },
  );
  const tools = (
    <>
      <FlowFilter value={flow} onChange={setFlow} />
      <SegmentedControl
        aria-label="Range"
        data={Object.keys(RANGES)}
        value={range}
        onChange={(chosen) => setRange(chosen as typeof range)}
      />
    </>
  );
  return (
    <Page title="Overview" tools={tools}>
      <Channels />
      <Loaded query={overview}>
        {({ items }) =>
          items.some(({ runs }) => runs) ? (
            <Charts items={items} format={format} />
          ) : (
            <div className="card">
              <Empty icon={ChartColumn} title={`No runs in the last ${range.toLowerCase()}`}>
                Runs of deployed flows are charted here. Test runs are left out.
              </Empty>
            </div>
          )
        }
      </Loaded>
    </Page>
  );
}

function Charts({ items, format }: { items: Period[]; format: Intl.DateTimeFormatOptions }) {
  const total = (key: "runs" | "failed" | "tokens" | "cachedTokens" | "saved") =>
    items.reduce((sum, each) => sum + each[key], 0);
  const latest = items.findLast(({ median }) => median !== null);
  const shared = {
    h: 190,
    data: items.map((each) => ({ ...each, start: new Date(each.start).toLocaleString(undefined, format) })),
    dataKey: "start",
    tickLine: "none" as const,
    strokeDasharray: "0",
    gridColor: "var(--line)",
    textColor: "var(--muted)",
    xAxisProps: { minTickGap: 40 },
  };
  const bars = (name: keyof Period, label: string, color: string, write: (value: number) => string) => (
    <BarChart
      {...shared}
      series={[{ name, label, color }]}
      valueFormatter={write}
      yAxisProps={{ allowDecimals: name === "cost", width: name === "cost" ? 84 : 60 }}
      barProps={{ radius: [3, 3, 0, 0] }}
    />
  );
  const usage = [
    `${compact(total("tokens"))} tokens`,
    cacheUse(total("cachedTokens"), total("saved"), compact),
  ];
  const failedShare = (total("failed") / total("runs")).toLocaleString(undefined, {
    style: "percent",
    maximumSignificantDigits: 2,
  });
  return (
    <div className="charts">
      <Chart title="Runs" figure={total("runs").toLocaleString()}>
        {bars("runs", "Runs", "var(--chart)", compact)}
      </Chart>
      <Chart title="Errors" figure={total("failed").toLocaleString()} remark={`${failedShare} of runs`}>
        {bars("failed", "Failed runs", "var(--chart-bad)", compact)}
      </Chart>
      <Chart title="Latency" figure={latest ? duration(latest.median ?? 0) : "–"} remark="latest median">
        <LineChart
          {...shared}
          curveType="linear"
          connectNulls={false}
          withLegend
          dotProps={{ r: 2 }}
          valueFormatter={duration}
          series={[
            { name: "median", label: "Median", color: "var(--chart)" },
            { name: "p95", label: "95th percentile", color: "var(--violet)" },
          ]}
        />
      </Chart>
      <Chart title="Cost" figure={formatCost(items)} remark={usage.filter(Boolean).join(", ")}>
        {bars("cost", "Cost", "var(--violet)", dollars)}
      </Chart>
    </div>
  );
}

function Chart({
  title,
  figure,
  remark,
  children,
}: {
  title: string;
  figure: string;
  remark?: string;
  children: ReactNode;
}) {
  return (
    <section className="card" aria-label={title}>
      <h2 className="caption">{title}</h2>
      <Group gap="xs" align="baseline" mb="sm">
        <span className="figure">{figure}</span>
        <Text size="sm" c="dimmed">
          {remark}
        </Text>
      </Group>
      {children}
    </section>
  );
}
