import { Button, Group, Modal, Stack, Text } from "@mantine/core";
import { useState } from "react";
import { Diff } from "../code/Diff";
import { Notice } from "../ui/components";
import { useDraft, useDraftState, useFlow } from "./draft";

/** Whichever text is not chosen is kept among the versions. */
export function Conflicts() {
  const draft = useDraft();
  const { text, diskText, file } = useFlow();
  const rejected = useDraftState((state) => state.rejected);
  const [isComparing, setComparing] = useState(false);

  if (rejected !== undefined) {
    const dismiss = () => draft.store.setState({ rejected: undefined });
    const keep = (chosen: string) => {
      dismiss();
      if (chosen !== text) draft.change(() => ({ text: chosen, setAside: "Replaced during a conflict" }));
    };
    return <Choice where="Changed elsewhere" theirs={text} mine={rejected} onKeep={keep} onClose={dismiss} />;
  }
  if (diskText === null) return null;
  const close = () => setComparing(false);
  const keep = (chosen: string) => {
    close();
    draft.change(() => ({ text: chosen, setAside: "The draft during a conflict", settlesDisk: diskText }));
  };
  const compare = (
    <Button variant="default" size="compact-sm" onClick={() => setComparing(true)}>
      Compare
    </Button>
  );
  return (
    <>
      <Notice tone="warn" action={compare}>
        {file} has changed on disk since this draft began. Choose what to keep before you deploy.
      </Notice>
      {isComparing && <Choice where="On disk" theirs={diskText} mine={text} onKeep={keep} onClose={close} />}
    </>
  );
}

interface Props {
  where: string;
  theirs: string;
  mine: string;
  onKeep: (text: string) => void;
  onClose: () => void;
}

function Choice({ where, theirs, mine, onKeep, onClose }: Props) {
  const [merged, setMerged] = useState<string>();
  return (
    <Modal
      opened
      title="This flow was changed in two places"
      size={1040}
      closeOnClickOutside={false}
      onClose={onClose}
    >
      <Stack gap="sm">
        <Text size="sm">
          Keep either side, or combine them: the arrows copy a change into yours, and you can type there too.
        </Text>
        <Diff titles={[where, "Yours"]} before={theirs} after={mine} onMerge={setMerged} />
        <Group className="dialog-foot" gap="xs">
          <Text size="sm" c="dimmed" flex={1}>
            Nothing is lost. The other text stays under Versions.
          </Text>
          <Button variant="default" onClick={() => onKeep(theirs)}>
            Keep theirs
          </Button>
          <Button onClick={() => onKeep(merged ?? mine)}>
            {merged ? "Keep the combination" : "Keep mine"}
          </Button>
        </Group>
      </Stack>
    </Modal>
  );
}
