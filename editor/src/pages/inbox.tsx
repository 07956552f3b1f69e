import { Inbox } from "lucide-react";
import { HandoverPage } from "../operations/handovers";
import { InboxPage, useInbox } from "../operations/InboxPage";
import type { PageDefinition } from "../shell/pages";
import { Tag } from "../ui/components";

function WaitingCount() {
  const { count } = useInbox();
  return count && <Tag tone="warn">{count}</Tag>;
}

export const page: PageDefinition = {
  name: "Inbox",
  icon: Inbox,
  order: 30,
  routes: { "/inbox": InboxPage, "/inbox/:id": HandoverPage },
  Badge: WaitingCount,
};
