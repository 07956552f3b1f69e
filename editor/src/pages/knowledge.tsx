import { BookOpen } from "lucide-react";
import { KnowledgePage } from "../knowledge/KnowledgePage";
import type { PageDefinition } from "../shell/pages";

export const page: PageDefinition = {
  name: "Knowledge",
  icon: BookOpen,
  order: 43,
  routes: { "/knowledge": KnowledgePage },
};
