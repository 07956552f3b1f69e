import { ChartColumn } from "lucide-react";
import { lazy } from "react";
import type { PageDefinition } from "../shell/pages";

export const page: PageDefinition = {
  name: "Overview",
  icon: ChartColumn,
  order: 50,
  routes: {
    // The chart library is large, so it loads when the page is first opened.
    "/overview": lazy(() => import("../operations/OverviewPage")),
  },
};
