import { Button, Checkbox, Group, Modal, Stack, Text } from "@mantine/core";
import { useQuery } from "@tanstack/react-query";
import { CircleCheck } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import { showNotification, useAction } from "../api/queries";
import type { Problem } from "../api/types";
import { Diff } from "../code/Diff";
import { Empty, Loaded, Notice } from "../ui/components";
import { pluralize } from "../ui/format";
import { useDraft, useFlow } from "./draft";
import { closeDialog } from "./view";

export function DeployDialog() {
  const draft = useDraft();
  const { diskText } = useFlow();
  const [picked, setChosen] = useState<string[]>();
  const review = useQuery({
    queryKey: ["/release", picked],
    queryFn: async () => {
      await draft.flush();
      return api("GET /release", picked ? { flow: picked } : { around: draft.id });
    },
    placeholderData: (earlier) => earlier,
    gcTime: 0,
    // Deploy exactly the revision that the user reviewed.
    refetchOnWindowFocus: false,
  });
  const chosen = picked ?? review.data?.chosen ?? [];
  const included = review.data?.items.filter(({ id }) => chosen.includes(id)) ?? [];
  const deploy = useAction(
    async () => {
      const flows = Object.fromEntries(included.map(({ id, revision }) => [id, revision]));
      const { heldBack } = await api("POST /release", {}, { flows }).finally(() => draft.load());
      const failed = included.find(({ file }) => heldBack.includes(file));
      if (failed) throw new Error(`${failed.file} was written, but failed its check and is not live.`);
      showNotification(
        `${included.map(({ name }) => name).join(", ")} ${included.length > 1 ? "are" : "is"} live.`,
      );
      closeDialog();
    },
    "/flows",
    "/release",
  );

  return (
    <Modal opened title="Deploy" size={980} onClose={closeDialog}>
      <Loaded query={review}>
        {({ items, problems }) => {
          if (!items.length) {
            return (
              <Empty icon={CircleCheck} title="Nothing to deploy">
                Every flow is live as you see it.
              </Empty>
            );
          }
          const blocks = ({ severity, file }: Problem) => severity === "error" && !file.startsWith("tools/");
          const errors = problems.filter(blocks).length;
          const ordered = items.toSorted((a, b) => Number(b.id === draft.id) - Number(a.id === draft.id));
          return (
            <Stack gap="sm">
              {diskText !== null && (
                <Notice tone="bad">
                  The file has changed on disk. Close this, and choose Compare first.
                </Notice>
              )}
              {problems.slice(0, 20).map((problem, index) => (
                <Notice key={index} tone={blocks(problem) ? "bad" : "warn"}>
                  <b>{`${problem.file}:${problem.line}`}</b> {problem.message}
                </Notice>
              ))}
              {ordered.map(({ id, file, live, text }) => (
                <Stack key={id} gap="xs">
                  <Checkbox
                    label={file + (live === null ? " (new)" : "")}
                    checked={chosen.includes(id)}
                    onChange={({ target }) =>
                      setChosen(target.checked ? [...chosen, id] : chosen.filter((each) => each !== id))
                    }
                  />
                  {chosen.includes(id) && (
                    <Diff titles={["Live now", "After deploying"]} before={live ?? ""} after={text} />
                  )}
                </Stack>
              ))}
              <Group className="dialog-foot" gap="xs">
                <Text size="sm" c="dimmed" flex={1}>
                  {errors
                    ? `Fix ${pluralize(errors, "error")} first.`
                    : "This writes the file. Runs in progress stay on their version."}
                </Text>
                <Button variant="default" onClick={closeDialog}>
                  Cancel
                </Button>
                <Button
                  disabled={errors > 0 || !included.length || review.isPlaceholderData || diskText !== null}
                  loading={deploy.isPending}
                  onClick={() => deploy.mutate()}
                >
                  Deploy {pluralize(included.length, "flow")}
                </Button>
              </Group>
            </Stack>
          );
        }}
      </Loaded>
    </Modal>
  );
}
