import {
  Button,
  PasswordInput,
  Stack,
  Text,
  useComputedColorScheme,
  useMantineColorScheme,
} from "@mantine/core";
import { KeyRound, Moon, Sun } from "lucide-react";
import { Component, type ReactNode, Suspense, useState } from "react";
import { Link, Redirect, Route, Switch, useLocation } from "wouter";
import { signIn, useToken } from "../api/client";
import { ImportDialog } from "../flow/ImportDialog";
import { useInbox } from "../operations/InboxPage";
import { Failed, IconButton, Loading, Tag } from "../ui/components";
import { KeysDialog, openKeys } from "./KeysDialog";
import logo from "./logo.svg";
import { homeOf, isCurrent, PAGES, sectionOf } from "./pages";

export function App() {
  const token = useToken((state) => state.token);
  const [path] = useLocation();
  if (!token) return <SignIn />;
  return (
    <div className="app">
      <TopBar />
      <main>
        <ErrorBoundary key={sectionOf(path)}>
          <Suspense fallback={<Loading />}>
            <Switch>
              {PAGES.flatMap(({ routes }) => Object.entries(routes)).map(([pattern, component]) => (
                <Route key={pattern} path={pattern} component={component} />
              ))}
              <Redirect to="/flows" replace />
            </Switch>
          </Suspense>
        </ErrorBoundary>
      </main>
      <KeysDialog />
      <ImportDialog />
    </div>
  );
}

function TopBar() {
  const [path] = useLocation();
  const { setColorScheme } = useMantineColorScheme();
  const isDark = useComputedColorScheme("light", { getInitialValueInEffect: false }) === "dark";
  const inbox = useInbox();
  return (
    <header className="top-bar">
      <span className="brand">
        <img src={logo} alt="" width={22} height={22} />
        Headrace
      </span>
      <nav aria-label="Sections">
        {PAGES.map((page) => (
          <Link key={page.name} to={homeOf(page)} aria-current={isCurrent(page, path) ? "page" : undefined}>
            <page.icon size={15} />
            {page.name}
            {page.Badge && <page.Badge />}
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

class ErrorBoundary extends Component<{ children: ReactNode }, { error?: Error }> {
  state: { error?: Error } = {};
  static getDerivedStateFromError = (error: Error) => ({ error });

  render() {
    const { error } = this.state;
    return error ? <Failed error={error} retry={() => location.reload()} /> : this.props.children;
  }
}
