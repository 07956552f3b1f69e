import { expect, test } from "vitest";
import { spent, totalSpent } from "./format";

test("a cost that is not known is never shown as nothing", () => {
  expect([null, 0, 1.5].map(spent)).toEqual(["Unknown", "–", "$1.50"]);
  expect([[], [1, 2], [1, null], [0, undefined]].map(totalSpent)).toEqual([
    "–",
    "$3.00",
    "At least $1.00",
    "Unknown",
  ]);
});
