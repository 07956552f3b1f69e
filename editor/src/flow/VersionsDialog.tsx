import { Button, Group, Modal, Stack, Text } from "@mantine/core";
import { History } from "lucide-react";
import { useState } from "react";
import { useApi } from "../api/queries";
import type { FlowVersion } from "../api/types";
import { Diff } from "../code/Diff";
import { Empty, Loaded, Tag } from "../ui/components";
import { formatTime } from "../ui/format";
import { useDraft, useFlow } from "./draft";
import { closeDialog, showDialog } from "./view";

const titleOf = ({ number }: FlowVersion) => (number ? `Version ${number}` : "Set aside");

export function VersionsDialog() {
  const draft = useDraft();
  const flow = useFlow();
  const versions = useApi("GET /flows/{id}/versions", { id: flow.id }, { gcTime: 0 });
  const [chosenId, choose] = useState<string>();

  async function restore({ text }: FlowVersion, next?: "deploy") {
    if (await draft.change(() => ({ text, setAside: "The draft before a restore" }))) showDialog(next);
  }
  return (
    <Modal opened title="Versions" size={1100} onClose={closeDialog}>
      <Loaded query={versions}>
        {({ items }) => {
          const chosen =
            items.find(({ id }) => id === chosenId) ??
            items.find(({ text }) => text !== flow.text) ??
            items[0];
          if (!chosen) {
            return (
              <Empty icon={History} title="No versions yet">
                Each deploy is kept here, so that you can go back to it.
              </Empty>
            );
          }
          const isShown = chosen.text === flow.text;
          return (
            <div className="master-detail versions">
              <div className="choices">
                {items.map((version) => (
                  <button
                    type="button"
                    key={version.id}
                    aria-current={version === chosen}
                    onClick={() => choose(version.id)}
                  >
                    <span className="clipped">
                      {titleOf(version)}
                      <Text fz={12} c="dimmed" component="span" display="block">
                        {formatTime(version.at)}
                      </Text>
                    </span>
                    {version.isLive && <Tag tone="good">Live</Tag>}
                  </button>
                ))}
              </div>
              <Stack gap="sm">
                <Diff titles={["In the editor", titleOf(chosen)]} before={flow.text} after={chosen.text} />
                <Group className="dialog-foot" gap="xs">
                  <Text size="sm" c="dimmed" flex={1}>
                    {isShown ? "This is what the editor shows." : chosen.reason && `${chosen.reason}.`}
                  </Text>
                  <Button variant="default" disabled={isShown} onClick={() => restore(chosen)}>
                    {chosen.isLive ? "Discard the draft" : "Restore as draft"}
                  </Button>
                  {chosen.number && !chosen.isLive && (
                    <Button onClick={() => restore(chosen, "deploy")}>Roll back to this</Button>
                  )}
                </Group>
              </Stack>
            </div>
          );
        }}
      </Loaded>
    </Modal>
  );
}
