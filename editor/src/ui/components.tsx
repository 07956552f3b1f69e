import { ActionIcon, Button, Group, Loader, Modal, Text, Tooltip } from "@mantine/core";
import { CircleAlert, type LucideIcon } from "lucide-react";
import type { ReactNode } from "react";
import { isTest, realId } from "./format";

export type Tone = "good" | "bad" | "warn" | "info" | "plain";

export function Tag({ tone = "plain", dot, children }: { tone?: Tone; dot?: boolean; children: ReactNode }) {
  return (
    <span className="tag" data-tone={tone} data-dot={dot}>
      {children}
    </span>
  );
}

export const RUN_STATUSES: Record<string, [string, Tone]> = {
  running: ["Running", "info"],
  queued: ["Queued", "plain"],
  completed: ["Completed", "good"],
  waiting: ["Waiting for user", "info"],
  confirmation: ["Customer to confirm", "info"],
  approval: ["Needs approval", "warn"],
  handover: ["With staff", "warn"],
  uncertain: ["Uncertain", "warn"],
  failed: ["Failed", "bad"],
  cancelled: ["Cancelled", "plain"],
  disqualified: ["Disqualified", "plain"],
};
const STATUSES: typeof RUN_STATUSES = {
  ...RUN_STATUSES,
  draft: ["Not deployed", "plain"],
  changed: ["Changes not deployed", "warn"],
  deployed: ["Deployed", "good"],
  approved: ["Approved", "good"],
  rejected: ["Rejected", "bad"],
  expired: ["Expired", "plain"],
  withdrawn: ["Withdrawn", "plain"],
  returned: ["Handed back", "good"],
  unknown: ["Unknown", "warn"],
  dismissed: ["Dismissed", "plain"],
  pending: ["Pending", "warn"],
};

export function Status({ of }: { of: string }) {
  const [text, tone] = STATUSES[of] ?? [of, "plain"];
  return (
    <Tag tone={tone} dot>
      {text}
    </Tag>
  );
}

export function FlowName({ id }: { id: string }) {
  return (
    <>
      {realId(id)} {isTest(id) && <Tag>Test</Tag>}
    </>
  );
}

interface IconButtonProps {
  label: string;
  icon: LucideIcon;
  keys?: string;
  disabled?: boolean;
  onClick: () => void;
}

export function IconButton({ label, icon: Icon, keys, ...rest }: IconButtonProps) {
  return (
    <Tooltip label={keys ? `${label} (${keys})` : label}>
      <ActionIcon
        className="icon-button"
        variant="subtle"
        color="gray"
        size={30}
        aria-label={label}
        {...rest}
      >
        <Icon size={16} />
      </ActionIcon>
    </Tooltip>
  );
}

export function Empty(props: { icon: LucideIcon; title: string; children?: ReactNode; action?: ReactNode }) {
  return (
    <div className="empty">
      <span className="empty-icon">
        <props.icon size={20} />
      </span>
      <Text fw={600}>{props.title}</Text>
      <Text size="sm" c="dimmed" maw={360}>
        {props.children}
      </Text>
      {props.action && <Group mt="sm">{props.action}</Group>}
    </div>
  );
}

export function Loading() {
  return (
    <div className="empty loading" role="status" aria-label="Loading">
      <Loader size="sm" />
    </div>
  );
}

export function Failed({ error, retry }: { error: Error; retry: () => void }) {
  const action = (
    <Button variant="default" onClick={retry}>
      Try again
    </Button>
  );
  return (
    <Empty icon={CircleAlert} title="This could not be loaded" action={action}>
      <span role="alert">{error.message}</span>
    </Empty>
  );
}

export interface Query<T> {
  data: T | undefined;
  error: Error | null;
  refetch: () => unknown;
}

export function Loaded<T>({ query, children }: { query: Query<T>; children: (data: T) => ReactNode }) {
  if (query.data !== undefined) return children(query.data);
  return query.error ? <Failed error={query.error} retry={() => query.refetch()} /> : <Loading />;
}

export function Notice({ tone, children, action }: { tone: Tone; children: ReactNode; action?: ReactNode }) {
  return (
    <div className="notice" data-tone={tone} role={tone === "bad" ? "alert" : "status"}>
      <div>{children}</div>
      {action}
    </div>
  );
}

/** Help from the server, in which backticks mark code. */
export function Help({ text }: { text: string }) {
  return text.split("`").map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part));
}

interface ConfirmProps {
  title: string;
  verb: string;
  children: ReactNode;
  action: { mutate: () => void; isPending: boolean };
  onClose: () => void;
}

export function Confirm({ title, verb, children, action, onClose }: ConfirmProps) {
  return (
    <Modal opened title={title} onClose={onClose}>
      <Text size="sm">{children}</Text>
      <Group justify="end" mt="lg" gap="xs">
        <Button variant="default" onClick={onClose} data-autofocus>
          Cancel
        </Button>
        <Button color="red.9" loading={action.isPending} onClick={() => action.mutate()}>
          {verb}
        </Button>
      </Group>
    </Modal>
  );
}

export function Page(props: { title: string; tools?: ReactNode; isNarrow?: boolean; children: ReactNode }) {
  const { title, tools, isNarrow, children } = props;
  return (
    <div className="page" data-narrow={isNarrow}>
      <div>
        <Group justify="space-between" mb="lg" mih={32}>
          <h1>{title}</h1>
          <Group gap="xs">{tools}</Group>
        </Group>
        {children}
      </div>
    </div>
  );
}

export function MorePages(props: {
  pages: { hasNextPage: boolean; isFetchingNextPage: boolean; fetchNextPage: () => unknown };
}) {
  const { hasNextPage, isFetchingNextPage, fetchNextPage } = props.pages;
  return (
    hasNextPage && (
      <Group justify="center" p="sm">
        <Button variant="default" loading={isFetchingNextPage} onClick={() => fetchNextPage()}>
          Show older
        </Button>
      </Group>
    )
  );
}

/** A file input reports nothing if the same file is chosen twice, unless it is emptied first. */
export function allowSameFile({ currentTarget }: React.MouseEvent<HTMLInputElement>) {
  currentTarget.value = "";
}
