import {
  AppWindow,
  BookOpen,
  Bot,
  Box,
  Braces,
  Bug,
  CalendarClock,
  CircleStop,
  ContactRound,
  CornerDownRight,
  Database,
  Gauge,
  Globe,
  Headset,
  Hourglass,
  LifeBuoy,
  type LucideIcon,
  Merge,
  MessageSquare,
  MessageSquareText,
  MessagesSquare,
  PenLine,
  Play,
  Plug,
  Radio,
  Repeat,
  Reply,
  Send,
  SendHorizontal,
  ShieldCheck,
  Sparkles,
  Split,
  UserCheck,
  Waves,
  Webhook,
  Workflow,
  Wrench,
  Zap,
} from "lucide-react";

/** Only decoration: a type that is not listed takes its category's icon, or a box. */
const ICONS: Record<string, LucideIcon> = {
  Triggers: Zap,
  Agents: Bot,
  Models: Sparkles,
  Conversation: MessageSquare,
  Knowledge: BookOpen,
  Actions: Wrench,
  Streams: Waves,
  catch: LifeBuoy,
  runFlow: Workflow,
  __end__: CircleStop,
  agentStates: Gauge,
  approval: UserCheck,
  browserTask: AppWindow,
  chatTrigger: MessagesSquare,
  customerMemory: ContactRound,
  debug: Bug,
  delay: Hourglass,
  forEach: Repeat,
  function: Braces,
  guard: ShieldCheck,
  handover: Headset,
  httpRequest: Globe,
  jumpToNode: CornerDownRight,
  junction: Split,
  mcpTool: Plug,
  merge: Merge,
  mqttIn: Radio,
  mqttOut: Send,
  promptNode: MessageSquareText,
  scheduleTrigger: CalendarClock,
  sendMessage: SendHorizontal,
  set: PenLine,
  simpleMemory: Database,
  trigger: Play,
  webhookResponse: Reply,
  webhookTrigger: Webhook,
};

export function NodeIcon({
  type,
  category = "",
  size = 32,
}: {
  type: string;
  category?: string;
  size?: number;
}) {
  const Icon = ICONS[type] ?? ICONS[category] ?? Box;
  return (
    <span className="node-icon" data-category={category} style={{ width: size, height: size }}>
      <Icon size={Math.round(size * 0.55)} />
    </span>
  );
}
