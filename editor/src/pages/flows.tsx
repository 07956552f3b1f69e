import { Workflow } from "lucide-react";
import { FlowPage } from "../flow/FlowPage";
import { FirstFlow, StartPage } from "../flow/StartPage";
import { currentFlowId } from "../flow/view";
import type { PageDefinition } from "../shell/pages";

export const page: PageDefinition = {
  name: "Flows",
  icon: Workflow,
  order: 10,
  routes: {
    "/flows": FirstFlow,
    "/flows/:id": ({ params: { id = "" } }) => <FlowPage key={id} id={currentFlowId() ?? id} />,
    "/new": StartPage,
  },
};
