const TEST_SUFFIX = "~test";

/** Test runs of a draft use a separate flow id. */
export const testId = (flow: string) => flow + TEST_SUFFIX;
export const isTest = (flow: string) => flow.endsWith(TEST_SUFFIX);
export const realId = (flow: string) => (isTest(flow) ? flow.slice(0, -TEST_SUFFIX.length) : flow);

const DATE = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
});
const COMPACT = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 });

export const formatTime = (time: string) => DATE.format(new Date(time));
export const compact = (value: number) => COMPACT.format(value);
export const pluralize = (count: number, noun: string) =>
  `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds: number): string {
  if (seconds < 0.001) return seconds ? "<1 ms" : "0 ms";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${Number(seconds.toFixed(1))} s`;
  return seconds < 3600
    ? `${Number((seconds / 60).toFixed(1))} min`
    : `${Number((seconds / 3600).toFixed(1))} h`;
}

export function dollars(cost: number): string {
  const digits = cost && cost < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return cost.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

/** What model calls cost together. The known costs are only a lower bound if a price is missing. */
export function formatCost(parts: { cost?: number | null; unpricedCalls?: number }[]): string {
  const total = parts.reduce((sum, { cost }) => sum + (cost ?? 0), 0);
  const isWhole = parts.every(({ cost, unpricedCalls }) => typeof cost === "number" && !unpricedCalls);
  if (isWhole) return total ? dollars(total) : "–";
  return total ? `At least ${dollars(total)}` : "Unknown";
}

/** What a prompt cache did, such as "1,200 cached, saved $0.03". Empty if it was not used. */
export function cacheUse(
  tokens: number,
  saved: number,
  write = (count: number) => count.toLocaleString(),
): string {
  const money = saved > 0 ? `saved ${dollars(saved)}` : saved < 0 && `${dollars(-saved)} to fill the cache`;
  return [tokens > 0 && `${write(tokens)} cached`, money].filter(Boolean).join(", ");
}

/** Several customers may use the same session id, so show the customer too if it differs from the id. */
export function withCustomer(id: string, customer: string | null): string {
  return customer && customer !== id ? `${customer} · ${id}` : id;
}

/** `systemPrompt` as "System prompt". */
export function label(name: string): string {
  const words = name
    .replace(/([a-z])([A-Z])/g, "$1 $2")
    .replaceAll("_", " ")
    .toLowerCase();
  const spelled = words.replace(/\b(id|url|ai|llm|usd|json|mcp)\b/g, (word) => word.toUpperCase());
  return spelled.replace("qos", "QoS").replace(/^./, (first) => first.toUpperCase());
}
