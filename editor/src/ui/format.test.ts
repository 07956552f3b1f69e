import { expect, test } from "vitest";
import { formatCost } from "./format";

test("a cost that is not known is never shown as nothing", () => {
  expect(formatCost([])).toBe("–");
  expect(formatCost([{ cost: 1 }, { cost: 2 }])).toBe("$3.00");
  expect(formatCost([{ cost: 0 }, {}])).toBe("Unknown");
  expect(formatCost([{ cost: 1 }, { cost: null }])).toBe("At least $1.00");
  expect(formatCost([{ cost: 1, unpricedCalls: 2 }])).toBe("At least $1.00");
});
