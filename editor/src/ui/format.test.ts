import { expect, test } from "vitest";
import { spent } from "./format";

test("a cost that is not known is never shown as nothing", () => {
  expect(spent([])).toBe("–");
  expect(spent([{ cost: 1 }, { cost: 2 }])).toBe("$3.00");
  expect(spent([{ cost: 0 }, {}])).toBe("Unknown");
  expect(spent([{ cost: 1 }, { cost: null }])).toBe("At least $1.00");
  expect(spent([{ cost: 1, unpricedCalls: 2 }])).toBe("At least $1.00");
});
