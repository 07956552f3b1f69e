import "./test-runs.css";
import {
  ActionIcon,
  Anchor,
  FileButton,
  Group,
  Loader,
  SegmentedControl,
  Select,
  Text,
  Textarea,
} from "@mantine/core";
import { ArrowUp, ImagePlus, MessageSquare, RotateCcw, X } from "lucide-react";
import { memo, useState } from "react";
import { showError, useRun } from "../api/queries";
import type { Message } from "../api/types";
import { useDraft, useFlow } from "../flow/draft";
import { useView } from "../flow/view";
import { PendingDecisions, WAITS_FOR_STAFF } from "../operations/InboxPage";
import { allowSameFile, Empty, IconButton, Notice, Status } from "../ui/components";
import { duration, pluralize } from "../ui/format";
import { Bubble } from "../ui/Value";
import { answerOf, chatKey, resetChat, send, type Turn, useChats } from "./chat";

const PICTURES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/** As base64, this still fits the largest body that the server takes. */
const PICTURE_BYTES = 10 * 1024 * 1024;

export function ChatPanel() {
  const draft = useDraft();
  const flow = useFlow();
  const triggers = flow.triggers.filter(({ isChat }) => isChat);
  const [triggerName, setTriggerName] = useState<string | null>(null);
  const [wantsLive, setWantsLive] = useState(false);
  const isLive = wantsLive && flow.status !== "draft";
  const key = chatKey(flow.id, isLive);
  const turns = useChats((chats) => chats[key]?.turns) ?? [];
  const trigger = triggers.find(({ name }) => name === triggerName) ?? triggers[0];
  const last = turns.at(-1);

  if (!trigger) {
    return (
      <Empty icon={MessageSquare} title="Nothing to chat with yet">
        Add a Chat Trigger, a Webhook Trigger or a Trigger, and lead it to an agent or a prompt.
      </Empty>
    );
  }
  return (
    <>
      <Group gap={6} px="sm" pt="sm" wrap="nowrap">
        <SegmentedControl
          aria-label="Version to chat with"
          value={isLive ? "Live" : "Draft"}
          onChange={(chosen) => setWantsLive(chosen === "Live")}
          data={["Draft", { value: "Live", label: "Live", disabled: flow.status === "draft" }]}
        />
        <div style={{ flex: 1 }}>
          {triggers.length > 1 && (
            <Select
              aria-label="Trigger"
              data={triggers.map(({ name }) => name)}
              value={trigger.name}
              onChange={setTriggerName}
            />
          )}
        </div>
        <IconButton
          label="New conversation"
          icon={RotateCcw}
          disabled={!last}
          onClick={() => resetChat(key)}
        />
      </Group>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls, so the keyboard must reach it */}
      <div className="chat" role="log" aria-label="Conversation" tabIndex={0}>
        {last ? (
          <div className="bubbles">
            {turns.map((turn, index) => (
              <TurnView key={index} turn={turn} />
            ))}
          </div>
        ) : (
          <Empty icon={MessageSquare} title={isLive ? "Chat with the live flow" : "Chat with the draft"}>
            {isLive
              ? "This counts as a real conversation."
              : "It has a memory of its own. Tools and requests are real."}
          </Empty>
        )}
      </div>
      <Composer
        isBusy={!!last && !last.outcome && !last.error}
        onSend={(message) => send(draft, trigger, isLive, message)}
      />
    </>
  );
}

const TurnView = memo(({ turn }: { turn: Turn }) => {
  const { data: run } = useRun(turn.outcome?.id ?? null);
  const outcome = run ?? turn.outcome;
  const [hasNeededStaff, setNeededStaff] = useState(false);
  if (!hasNeededStaff && WAITS_FOR_STAFF.includes(run?.status ?? "")) setNeededStaff(true);
  // What a run says after its question is shown by the turn that answers it, unless staff come in between.
  const shown = turn.outcome?.status === "confirmation" && !hasNeededStaff ? turn.outcome : outcome;
  const answers = shown ? [answerOf(shown)] : [...turn.replies, turn.partial];
  const error = turn.error ?? (outcome?.error && `${outcome.error.node}: ${outcome.error.message}`);
  const isUsual = outcome?.status === "completed" || outcome?.status === "waiting";
  return (
    <>
      <Bubble message={turn.message} />
      {answers.map(
        (content, index) => content && <Bubble key={index} message={{ role: "assistant", content }} />,
      )}
      {error && <Notice tone="bad">{error}</Notice>}
      {run && <PendingDecisions run={run} />}
      {!outcome && !error && !turn.partial && (
        <Group gap="xs">
          <Loader type="dots" size="sm" color="gray" />
          <Text fz={12} c="dimmed">
            {turn.activity}
          </Text>
        </Group>
      )}
      {run && (
        <div className="turn-facts">
          {!isUsual && <Status of={run.status} />}
          {isUsual && !answers[0] && <span>No reply</span>}
          <span>{duration(run.seconds)}</span>
          {run.tokens > 0 && <span>{pluralize(run.tokens, "token")}</span>}
          <Anchor
            component="button"
            fz="inherit"
            onClick={() => inspect(run.id, run.effects.at(-1)?.node ?? run.trigger)}
          >
            Inspect
          </Anchor>
        </div>
      )}
    </>
  );
});

function inspect(runId: string, node: string) {
  useView.setState({ runId, inspectorTab: "run", selection: { nodes: [node], edges: [] } });
}

function Composer({ isBusy, onSend }: { isBusy: boolean; onSend: (message: Message) => void }) {
  const [content, setContent] = useState("");
  const [attachments, setAttachments] = useState<{ data: string; mediaType: string }[]>([]);
  const canSend = !isBusy && (content.trim() || attachments.length > 0);

  function attach(files: Iterable<File>) {
    for (const file of files) {
      if (!PICTURES.includes(file.type)) showError(`${file.name} is not a PNG, JPEG, GIF or WebP image.`);
      else if (file.size > PICTURE_BYTES) showError(`${file.name} is larger than 10 MiB.`);
      else {
        const reader = new FileReader();
        reader.onload = () => {
          const data = String(reader.result).split(",")[1] ?? "";
          setAttachments((earlier) => [...earlier, { data, mediaType: file.type }]);
        };
        reader.readAsDataURL(file);
      }
    }
  }

  function submit(event: React.SyntheticEvent) {
    event.preventDefault();
    if (!canSend) return;
    onSend({ role: "user", content, attachments });
    setContent("");
    setAttachments([]);
  }

  return (
    <form
      className="composer"
      onSubmit={submit}
      onPaste={({ clipboardData }) => attach(clipboardData.files)}
      onDrop={(event) => {
        if (!event.dataTransfer.files.length) return;
        event.preventDefault();
        attach(event.dataTransfer.files);
      }}
    >
      {attachments.length > 0 && (
        <div className="thumbnails">
          {attachments.map((each, index) => (
            <button
              type="button"
              key={index}
              aria-label="Remove image"
              onClick={() => setAttachments(attachments.filter((other) => other !== each))}
            >
              <img alt="" src={`data:${each.mediaType};base64,${each.data}`} />
              <X size={14} />
            </button>
          ))}
        </div>
      )}
      <Textarea
        variant="unstyled"
        autosize
        maxRows={8}
        aria-label="Message"
        placeholder="Write a message"
        value={content}
        onChange={(event) => setContent(event.target.value)}
        onKeyDown={(event) => {
          if (event.key === "Enter" && !event.shiftKey && !event.nativeEvent.isComposing) submit(event);
        }}
      />
      <Group justify="space-between">
        <FileButton
          multiple
          accept={PICTURES.join()}
          onChange={attach}
          inputProps={{ onClick: allowSameFile }}
        >
          {(props) => <IconButton {...props} label="Attach an image" icon={ImagePlus} />}
        </FileButton>
        <ActionIcon type="submit" size={28} radius="xl" aria-label="Send" disabled={!canSend}>
          <ArrowUp size={16} />
        </ActionIcon>
      </Group>
    </form>
  );
}
