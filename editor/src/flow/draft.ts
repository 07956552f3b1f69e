/** One flow as it is being edited. Changes go to the server one at a time, which saves each and sends the flow back. */

import { createContext, use } from "react";
import { createStore, useStore } from "zustand";
import { ApiError, api } from "../api/client";
import { announce, complain, refresh } from "../api/queries";
import type { Edit, EditConflict, FlowChange, FlowDetail, SavedFlow } from "../api/types";
import { openFlow, select, useView } from "./view";

const UNDO_STEPS = 200;
const RETRY_MS = 1500;
const GROUP_MS = 2000;

type Rename = [from: string, to: string];

/** A text to go back or forward to, with the nodes that it names differently, for other flows to follow. */
interface Point {
  text: string;
  renamed: Rename[];
}

type Change = Omit<FlowChange, "seen">;

interface State {
  flow?: FlowDetail;
  error?: Error;
  /** Who made the latest change. A field does not take its own back while it is being typed in. */
  origin?: string;
  past: Point[];
  future: Point[];
  /** Changes that are typed or sent, and not saved yet. */
  unsaved: number;
  isOffline: boolean;
  /** What this tab tried to save after the flow had been changed elsewhere. */
  rejected?: string;
}

export class Draft {
  readonly store = createStore<State>(() => ({ past: [], future: [], unsaved: 0, isOffline: false }));
  /** Each sends what a field still holds back. */
  readonly typing = new Set<() => void>();
  private queue: Promise<unknown> = Promise.resolve();
  private changedAt = 0;
  private readonly newNames = new Map<string, string>();

  constructor(readonly id: string) {}

  get flow() {
    return this.store.getState().flow;
  }

  /** What a node is called after the renames that were saved since it had this name. */
  nameNow(name: string): string {
    const next = this.newNames.get(name);
    return next === undefined || this.flow?.nodes.some((node) => node.name === name)
      ? name
      : this.nameNow(next);
  }

  load() {
    return this.inTurn(async () => {
      try {
        const flow = await api("GET /flows/{id}", { id: this.id });
        // What is being typed builds on the text that is shown. Saving it will bring any conflict to light.
        if (this.flow && this.store.getState().unsaved) return;
        // Undoing past someone else's change would silently take that away too.
        const history = flow.text === this.flow?.text ? {} : { past: [], future: [], origin: undefined };
        this.store.setState({ flow, error: undefined, ...history });
      } catch (error) {
        this.store.setState({ error: error as Error });
      }
    });
  }

  /** `make` runs when its turn comes, and so sees what earlier changes did. Resolves to whether it was saved. */
  edit(make: Edit[] | ((flow: FlowDetail) => Edit[]), origin?: string) {
    return this.change((flow) => ({ edits: Array.isArray(make) ? make : make(flow) }), origin);
  }

  change(make: (flow: FlowDetail) => Change, origin?: string) {
    return this.save(make, origin, (before, state) => {
      const continues = origin && origin === state.origin && Date.now() - this.changedAt < GROUP_MS;
      this.changedAt = Date.now();
      return { past: continues ? state.past : [...state.past, before].slice(-UNDO_STEPS), future: [] };
    });
  }

  undo = () => this.travel("past", "future");
  redo = () => this.travel("future", "past");

  /** Resolves once all that has been typed is saved. */
  settled() {
    for (const send of this.typing) send();
    return this.queue;
  }

  countUnsaved(added: number) {
    this.store.setState(({ unsaved }) => ({ unsaved: unsaved + added }));
  }

  private travel(from: "past" | "future", to: "past" | "future") {
    this.settled();
    return this.save(
      () => this.store.getState()[from].at(-1) ?? {},
      undefined,
      (before, state) => ({ [from]: state[from].slice(0, -1), [to]: [...state[to], before] }),
    );
  }

  private save(
    make: (flow: FlowDetail) => Change,
    origin: string | undefined,
    history: (before: Point, state: State) => Partial<State>,
  ): Promise<boolean> {
    this.countUnsaved(1);
    return this.inTurn(async () => {
      const { flow: before, rejected } = this.store.getState();
      if (!before) return false;
      try {
        // Changes that were queued behind a conflict build on this tab's side of it.
        const change = make(before);
        const flow = await this.send({ seen: rejected ?? before.text, ...change });
        const renames = renamesIn(change);
        const back = { text: before.text, renamed: renames.map(([from, to]): Rename => [to, from]) };
        this.store.setState((state) => ({
          ...(flow.text === before.text ? {} : history(back, state)),
          flow,
          origin,
        }));
        for (const rename of renames) this.follow(rename);
        if (flow.alsoChanged.length) announce(`The new name is also used in ${flow.alsoChanged.join(", ")}.`);
        if (flow.status !== before.status || flow.name !== before.name) refresh("/flows");
        return true;
      } catch (error) {
        if (error instanceof ApiError && typeof error.body.mine === "string") {
          const { flow, mine } = error.body as unknown as EditConflict;
          this.store.setState({ flow, rejected: mine, past: [], future: [], origin: undefined });
        } else complain(error);
        return false;
      }
    }).finally(() => this.countUnsaved(-1));
  }

  private follow([from, to]: Rename) {
    this.newNames.set(from, to).delete(to);
    const { selection } = useView.getState();
    if (openFlow() === this.id)
      select({ ...selection, nodes: selection.nodes.map((name) => this.nameNow(name)) });
  }

  /** Keeps trying while the server is away. A change that arrives twice is harmless. */
  private async send(change: FlowChange): Promise<SavedFlow> {
    try {
      for (;;) {
        try {
          return await api("PATCH /flows/{id}", { id: this.id }, change);
        } catch (error) {
          if (!(error instanceof ApiError && [0, 401, 502, 503, 504].includes(error.status))) throw error;
          this.store.setState({ isOffline: true });
          await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
        }
      }
    } finally {
      this.store.setState({ isOffline: false });
    }
  }

  private inTurn<T>(work: () => Promise<T>): Promise<T> {
    const result = this.queue.then(work);
    this.queue = result;
    return result;
  }
}

function renamesIn({ renamed, edits = [] }: Change): Rename[] {
  return renamed ?? edits.flatMap((edit): Rename[] => (edit.op === "rename" ? [[edit.node, edit.to]] : []));
}

/** They outlive their page, so that undo and unsaved changes survive a look at the runs. */
export const drafts = new Map<string, Draft>();

export function draftOf(id: string): Draft {
  const draft = drafts.get(id) ?? new Draft(id);
  drafts.set(id, draft);
  return draft;
}

addEventListener("beforeunload", (event) => {
  for (const draft of drafts.values()) {
    draft.settled();
    if (draft.store.getState().unsaved) event.preventDefault();
  }
});

export const DraftContext = createContext<Draft>(null as never);
export const useDraft = () => use(DraftContext);

export function useDraftState<T>(select: (state: State) => T): T {
  return useStore(useDraft().store, select);
}

export const useFlow = () => useDraftState((state) => state.flow as FlowDetail);
