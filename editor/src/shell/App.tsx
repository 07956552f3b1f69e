import {
  Button,
  PasswordInput,
  Stack,
  Text,
  useComputedColorScheme,
  useMantineColorScheme,
} from "@mantine/core";
import { ChartColumn, Inbox, KeyRound, List, MessagesSquare, Moon, Sun, Workflow } from "lucide-react";
import { Component, lazy, type ReactNode, Suspense, useState } from "react";
import { Link, Redirect, Route, Switch, useLocation } from "wouter";
import { signIn, useToken } from "../api/client";
import { FlowPage } from "../flow/FlowPage";
import { ImportDialog } from "../flow/ImportDialog";
import { FirstFlow, StartPage } from "../flow/StartPage";
import { openFlow } from "../flow/view";
import { ConversationsPage } from "../operating/ConversationsPage";
import { InboxPage, useInbox } from "../operating/InboxPage";
import { RunPage } from "../runs/RunPage";
import { RunsPage } from "../runs/RunsPage";
import { Failed, IconButton, Loading, Tag } from "../ui/parts";
import { KeysDialog, openKeys } from "./KeysDialog";
import logo from "./logo.svg";

const OverviewPage = lazy(() => import("../operating/OverviewPage"));

const SECTIONS = [
  { to: "/flows", name: "Flows", icon: Workflow },
  { to: "/runs", name: "Runs", icon: List },
  { to: "/inbox", name: "Inbox", icon: Inbox },
  { to: "/conversations", name: "Conversations", icon: MessagesSquare },
  { to: "/overview", name: "Overview", icon: ChartColumn },
];

export function App() {
  const token = useToken((state) => state.token);
  const [place] = useLocation();
  if (!token) return <SignIn />;
  return (
    <div className="app">
      <TopBar />
      <main>
        <Boundary key={place.split("/")[1]}>
          <Suspense fallback={<Loading />}>
            <Switch>
              <Route path="/flows" component={FirstFlow} />
              <Route path="/flows/:id">{({ id }) => <FlowPage key={id} id={openFlow() ?? id} />}</Route>
              <Route path="/new" component={StartPage} />
              <Route path="/runs" component={RunsPage} />
              <Route path="/runs/:id">{({ id }) => <RunPage key={id} id={id} />}</Route>
              <Route path="/inbox" component={InboxPage} />
              <Route path="/conversations" component={ConversationsPage} />
              <Route path="/overview" component={OverviewPage} />
              <Redirect to="/flows" replace />
            </Switch>
          </Suspense>
        </Boundary>
      </main>
      <KeysDialog />
      <ImportDialog />
    </div>
  );
}

function TopBar() {
  const [place] = useLocation();
  const { setColorScheme } = useMantineColorScheme();
  const isDark = useComputedColorScheme("light", { getInitialValueInEffect: false }) === "dark";
  const inbox = useInbox();
  const current = place === "/new" ? "/flows" : place;
  return (
    <header className="top-bar">
      <span className="brand">
        <img src={logo} alt="" width={22} height={22} />
        Headrace
      </span>
      <nav aria-label="Sections">
        {SECTIONS.map(({ to, name, icon: Icon }) => (
          <Link key={to} to={to} aria-current={current.startsWith(to) ? "page" : undefined}>
            <Icon size={15} />
            {name}
            {to === "/inbox" && inbox.count && <Tag tone="warn">{inbox.count}</Tag>}
          </Link>
        ))}
      </nav>
      {inbox.error && (
        <Tag tone="bad" dot>
          Not connected
        </Tag>
      )}
      <IconButton label="API keys" icon={KeyRound} onClick={() => openKeys()} />
      <IconButton
        label={isDark ? "Light theme" : "Dark theme"}
        icon={isDark ? Sun : Moon}
        onClick={() => setColorScheme(isDark ? "light" : "dark")}
      />
    </header>
  );
}

function SignIn() {
  const wasRefused = useToken((state) => state.wasRefused);
  const [token, setToken] = useState("");
  return (
    <main className="sign-in">
      <form
        className="card"
        onSubmit={(event) => {
          event.preventDefault();
          signIn(token.trim());
        }}
      >
        <Stack gap="md">
          <img src={logo} alt="" width={36} height={36} />
          <h1>Sign in to Headrace</h1>
          <Text size="sm" c="dimmed">
            Open the link that <code>headrace serve</code> printed, or enter the token here. If{" "}
            <code>HEADRACE_TOKEN</code> is set, that is the token.
          </Text>
          <PasswordInput
            label="Token"
            autoFocus
            value={token}
            onChange={(event) => setToken(event.target.value)}
            error={wasRefused && !token && "The server did not accept that token."}
          />
          <Button type="submit" disabled={!token.trim()}>
            Sign in
          </Button>
        </Stack>
      </form>
    </main>
  );
}

class Boundary extends Component<{ children: ReactNode }, { error?: Error }> {
  state: { error?: Error } = {};
  static getDerivedStateFromError = (error: Error) => ({ error });

  render() {
    const { error } = this.state;
    return error ? <Failed error={error} retry={() => location.reload()} /> : this.props.children;
  }
}
