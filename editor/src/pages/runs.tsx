import { List } from "lucide-react";
import { RunPage } from "../runs/RunPage";
import { RunsPage } from "../runs/RunsPage";
import type { PageDefinition } from "../shell/pages";

export const page: PageDefinition = {
  name: "Runs",
  icon: List,
  order: 20,
  routes: {
    "/runs": RunsPage,
    "/runs/:id": ({ params: { id = "" } }) => <RunPage key={id} id={id} />,
  },
};
