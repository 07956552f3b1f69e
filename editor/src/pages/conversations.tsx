import { MessagesSquare } from "lucide-react";
import { ConversationsPage } from "../operations/ConversationsPage";
import type { PageDefinition } from "../shell/pages";

export const page: PageDefinition = {
  name: "Conversations",
  icon: MessagesSquare,
  order: 40,
  routes: { "/conversations": ConversationsPage },
};
