import { expect, test } from "vitest";
import type { Point } from "../api/types";
import { NODE_HEIGHT, NODE_WIDTH, positionsOf } from "./layout";

function diagram(edges: string[][], layout: Record<string, Point> = {}) {
  const names = new Set(edges.flatMap((edge) => edge.slice(0, 2)));
  return {
    layout,
    nodes: [...names].map((name) => ({ name, type: "", settings: {}, ports: ["main"], jump: null })),
    edges: edges.map(([source = "", target = "", type = "stepForward"]) => ({
      source,
      target,
      type,
      port: "main",
      condition: null,
      prompt: null,
      examples: null,
    })),
  };
}

function overlapping(positions: Record<string, Point>) {
  const all = Object.entries(positions);
  return all.flatMap(([one, [x, y]], index) =>
    all
      .slice(index + 1)
      .filter(([, [left, top]]) => Math.abs(x - left) < NODE_WIDTH && Math.abs(y - top) < NODE_HEIGHT)
      .map(([other]) => `${one} and ${other}`),
  );
}

test("steps go left to right, with the model above and the memory below", () => {
  const positions = positionsOf(
    diagram([
      ["hook", "agent"],
      ["agent", "reply"],
      ["m", "agent", "memory"],
      ["gpt", "agent", "model"],
    ]),
  );
  const by = (axis: 0 | 1, names: string[]) =>
    names.toSorted((a, b) => (positions[a]?.[axis] ?? 0) - (positions[b]?.[axis] ?? 0));
  expect(by(0, ["reply", "hook", "agent"])).toEqual(["hook", "agent", "reply"]);
  expect(by(1, ["m", "gpt", "agent"])).toEqual(["gpt", "agent", "m"]);
});

test("nothing overlaps in a chain of agents with many tools, loops and odd names", () => {
  const edges = [
    ["a", "b"],
    ["b", "constructor"],
    ["constructor", "a"],
    ["b", "b"],
    ["a", "x"],
    ["x", "y"],
    ["y", "t1"],
  ];
  for (const host of ["a", "b", "x"]) {
    edges.push([`${host}-memory`, host, "memory"], [`${host}-model`, `${host}-memory`, "model"]);
    for (const number of [1, 2, 3]) edges.push([`${host}-tool${number}`, host, "tool"]);
  }
  expect(overlapping(positionsOf(diagram(edges)))).toEqual([]);
});

test("saved places stay, and other nodes go clear of them", () => {
  const positions = positionsOf(
    diagram(
      [
        ["a", "b"],
        ["b", "c"],
      ],
      { a: [40, 40] },
    ),
  );
  expect(positions.a).toEqual([40, 40]);
  expect(overlapping(positions)).toEqual([]);
});
