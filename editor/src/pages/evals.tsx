import { ListChecks } from "lucide-react";
import { lazy } from "react";
import type { PageDefinition } from "../shell/pages";

export const page: PageDefinition = {
  name: "Evaluations",
  icon: ListChecks,
  order: 45,
  routes: { "/evals": lazy(() => import("../evals/EvalsPage")) },
};
