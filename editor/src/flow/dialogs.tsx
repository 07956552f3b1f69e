import { Kbd, Modal, Table } from "@mantine/core";
import { useLocation } from "wouter";
import { api } from "../api/client";
import { queryClient, useAction, useCatalog } from "../api/queries";
import { SettingsForm } from "../forms/SettingsForm";
import { Confirm } from "../ui/components";
import { drafts, useFlow } from "./draft";
import { closeDialog } from "./view";

export function SettingsDialog() {
  const { settings, problems } = useFlow();
  const schema = useCatalog().query.data?.flow ?? {};
  const own = problems.filter(({ node, edge, field }) => !node && edge == null && field);
  return (
    <Modal opened title="Flow settings" onClose={closeDialog}>
      <SettingsForm schema={schema} values={settings} problems={own} />
    </Modal>
  );
}

export function DeleteDialog() {
  const { id, name, file, status } = useFlow();
  const [, navigate] = useLocation();
  const action = useAction(async () => {
    await api("DELETE /flows/{id}", { id });
    drafts.delete(id);
    queryClient.removeQueries({ queryKey: ["/flows"] });
    navigate("/flows");
  });
  return (
    <Confirm title={`Delete ${name}?`} verb="Delete flow" action={action} onClose={closeDialog}>
      This removes {file}
      {status !== "draft" && " and stops its triggers"}. Its runs and conversations stay.
    </Confirm>
  );
}

const MOD = /Mac|iP/.test(navigator.platform) ? "⌘" : "Ctrl";
const SHORTCUTS = [
  ["Find a node to add, then Enter", "N"],
  ["Go from node to node, and select one", "Tab Enter"],
  ["Move the selection", "← ↑ → ↓"],
  ["Rename", "F2"],
  ["Delete", "Delete"],
  ["Select several", `Shift+drag ${MOD}+click`],
  ["Select all", `${MOD}+A`],
  ["Copy, cut, paste", `${MOD}+C ${MOD}+X ${MOD}+V`],
  ["Duplicate", `${MOD}+D`],
  ["Undo, redo", `${MOD}+Z ${MOD}+Shift+Z`],
  ["Arrange automatically", "L"],
  ["Fit to view", "F"],
  ["Deploy", `${MOD}+S`],
] as const;

export function ShortcutsDialog() {
  return (
    <Modal opened title="Keyboard shortcuts" size={480} onClose={closeDialog}>
      <Table horizontalSpacing={0}>
        <Table.Tbody>
          {SHORTCUTS.map(([action, keys]) => (
            <Table.Tr key={action}>
              <Table.Td>{action}</Table.Td>
              <Table.Td ta="right">
                {keys.split(" ").map((key) => (
                  <Kbd key={key} ml={4}>
                    {key}
                  </Kbd>
                ))}
              </Table.Td>
            </Table.Tr>
          ))}
        </Table.Tbody>
      </Table>
    </Modal>
  );
}
