import { Text, TextInput, Tooltip } from "@mantine/core";
import { useReactFlow } from "@xyflow/react";
import { Search } from "lucide-react";
import { useState } from "react";
import { useCatalog } from "../api/queries";
import type { NodeType } from "../api/types";
import { NODE_HEIGHT, NODE_WIDTH } from "../canvas/layout";
import { NodeIcon } from "../canvas/NodeIcon";
import { Help } from "../ui/components";
import { addBeside } from "./commands";
import { useDraft } from "./draft";

export const DRAGGED_TYPE = "application/x-headrace-node";
const CATEGORY_ORDER = [
  "Triggers",
  "Agents",
  "Models",
  "Conversation",
  "Knowledge",
  "Actions",
  "Logic",
  "Control",
];

export function Palette() {
  const draft = useDraft();
  const view = useReactFlow();
  const { types } = useCatalog();
  const [search, setSearch] = useState("");
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const has = (text: string) => words.every((word) => text.toLowerCase().includes(word));
  const order = ({ category }: NodeType) =>
    (CATEGORY_ORDER.indexOf(category) + CATEGORY_ORDER.length + 1) % (CATEGORY_ORDER.length + 1);
  const all = [...types.values()]
    .filter(({ isInPalette }) => isInPalette)
    .sort((a, b) => order(a) - order(b) || Number(b.isTrigger) - Number(a.isTrigger));
  const named = all.filter(({ title, type }) => has(`${title} ${type}`));
  const related = all.filter((each) => !named.includes(each) && has(`${each.category} ${each.help}`));
  const groups = Map.groupBy([...named, ...related], (each) =>
    named.includes(each) ? each.category : "Related",
  );

  function add(type?: NodeType) {
    const box = document.querySelector(".canvas")?.getBoundingClientRect();
    if (!type || !box) return;
    const { x, y } = view.screenToFlowPosition({ x: box.x + box.width / 3, y: box.y + box.height / 2 });
    addBeside(draft, type, types, [x - NODE_WIDTH / 2, y - NODE_HEIGHT / 2]);
    setSearch("");
  }

  return (
    <>
      <TextInput
        id="node-search"
        m="sm"
        mb={4}
        aria-label="Search nodes"
        placeholder="Search nodes"
        autoComplete="off"
        leftSection={<Search size={14} />}
        value={search}
        onChange={(event) => setSearch(event.target.value)}
        onKeyDown={({ key, currentTarget }) => {
          if (key === "Enter" && search) add(named[0] ?? related[0]);
          if (key === "Enter" || key === "Escape") currentTarget.blur();
        }}
      />
      <div className="palette">
        {[...groups].map(([category, members]) => (
          <div key={category} className="choices">
            <h2 className="caption">{category}</h2>
            {members.map((type) => (
              <Tooltip key={type.type} label={<Help text={type.help} />} position="right" multiline maw={280}>
                <button
                  type="button"
                  draggable
                  onDragStart={({ dataTransfer }) => dataTransfer.setData(DRAGGED_TYPE, type.type)}
                  onClick={() => add(type)}
                >
                  <NodeIcon type={type.type} category={type.category} size={24} />
                  <span className="clipped">{type.title}</span>
                </button>
              </Tooltip>
            ))}
          </div>
        ))}
        {!groups.size && (
          <Text size="sm" c="dimmed" ta="center" mt="lg">
            No node matches “{search}”.
          </Text>
        )}
      </div>
    </>
  );
}
