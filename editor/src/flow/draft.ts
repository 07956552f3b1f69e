/** One flow as it is being edited. Changes go to the server one at a time, which saves each and sends the flow back. */

import { createContext, use } from "react";
import { createStore, useStore } from "zustand";
import { ApiError, api } from "../api/client";
import { refresh, showError, showNotification } from "../api/queries";
import type { Edit, EditConflict, FlowChange, FlowDetail, SavedFlow } from "../api/types";
import { currentFlowId, select, useView } from "./view";

const UNDO_STEPS = 200;
const RETRY_MS = 1500;
const GROUP_MS = 2000;

type Rename = [from: string, to: string];

/** An undo or redo step: the text, and the node renames that other flows need when it is restored. */
interface UndoStep {
  text: string;
  renamed: Rename[];
}

type Change = Omit<FlowChange, "seen">;

interface State {
  flow?: FlowDetail;
  error?: Error;
  /** The field that made the latest change. That field ignores the saved value, so that typing is not disturbed. */
  origin?: string;
  past: UndoStep[];
  future: UndoStep[];
  /** Changes that are typed or sent, and not saved yet. */
  unsaved: number;
  isOffline: boolean;
  /** What this tab tried to save after the flow had been changed elsewhere. */
  rejected?: string;
}

export class Draft {
  readonly store = createStore<State>(() => ({ past: [], future: [], unsaved: 0, isOffline: false }));
  /** One callback for each text field, which saves its debounced text at once. */
  readonly pendingFlushes = new Set<() => void>();
  private queue: Promise<unknown> = Promise.resolve();
  private changedAt = 0;
  private readonly newNames = new Map<string, string>();

  constructor(readonly id: string) {}

  get flow() {
    return this.store.getState().flow;
  }

  /** The current name of a node that may have been renamed. */
  currentName(name: string): string {
    const next = this.newNames.get(name);
    return next === undefined || this.flow?.nodes.some((node) => node.name === name)
      ? name
      : this.currentName(next);
  }

  load() {
    return this.enqueue(async () => {
      try {
        const flow = await api("GET /flows/{id}", { id: this.id });
        // Unsaved typing is based on the text that is shown, so keep that. The save will detect any conflict.
        if (this.flow && this.store.getState().unsaved) return;
        // Clear the undo history after someone else's change, or an undo would silently revert that too.
        const history = flow.text === this.flow?.text ? {} : { past: [], future: [], origin: undefined };
        this.store.setState({ flow, error: undefined, ...history });
      } catch (error) {
        this.store.setState({ error: error as Error });
      }
    });
  }

  /** `make` runs after the queued changes are saved, and so sees their result. Resolves to whether it was saved. */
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

  undo = () => this.moveInHistory("past", "future");
  redo = () => this.moveInHistory("future", "past");

  /** Saves all debounced typing, and resolves when the queue is empty. */
  flush() {
    for (const send of this.pendingFlushes) send();
    return this.queue;
  }

  countUnsaved(added: number) {
    this.store.setState(({ unsaved }) => ({ unsaved: unsaved + added }));
  }

  private moveInHistory(from: "past" | "future", to: "past" | "future") {
    this.flush();
    return this.save(
      () => this.store.getState()[from].at(-1) ?? {},
      undefined,
      (before, state) => ({ [from]: state[from].slice(0, -1), [to]: [...state[to], before] }),
    );
  }

  private save(
    make: (flow: FlowDetail) => Change,
    origin: string | undefined,
    history: (before: UndoStep, state: State) => Partial<State>,
  ): Promise<boolean> {
    this.countUnsaved(1);
    return this.enqueue(async () => {
      const { flow: before, rejected } = this.store.getState();
      if (!before) return false;
      try {
        // Changes that were queued behind a conflict apply to this tab's rejected text.
        const change = make(before);
        const flow = await this.send({ seen: rejected ?? before.text, ...change });
        const renames = renamesIn(change);
        const back = { text: before.text, renamed: renames.map(([from, to]): Rename => [to, from]) };
        this.store.setState((state) => ({
          ...(flow.text === before.text ? {} : history(back, state)),
          flow,
          origin,
        }));
        for (const rename of renames) this.trackRename(rename);
        if (flow.alsoChanged.length)
          showNotification(`The new name is also used in ${flow.alsoChanged.join(", ")}.`);
        if (flow.status !== before.status || flow.name !== before.name) refresh("/flows");
        return true;
      } catch (error) {
        if (error instanceof ApiError && typeof error.body.mine === "string") {
          const { flow, mine } = error.body as unknown as EditConflict;
          this.store.setState({ flow, rejected: mine, past: [], future: [], origin: undefined });
        } else showError(error);
        return false;
      }
    }).finally(() => this.countUnsaved(-1));
  }

  private trackRename([from, to]: Rename) {
    this.newNames.set(from, to).delete(to);
    const { selection } = useView.getState();
    if (currentFlowId() === this.id)
      select({ ...selection, nodes: selection.nodes.map((name) => this.currentName(name)) });
  }

  /** Retries while the server is unreachable. Sending a change twice is harmless. */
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

  private enqueue<T>(work: () => Promise<T>): Promise<T> {
    const result = this.queue.then(work);
    this.queue = result;
    return result;
  }
}

function renamesIn({ renamed, edits = [] }: Change): Rename[] {
  return renamed ?? edits.flatMap((edit): Rename[] => (edit.op === "rename" ? [[edit.node, edit.to]] : []));
}

/** Kept outside React, so that undo and unsaved changes survive a visit to another page. */
export const drafts = new Map<string, Draft>();

export function draftOf(id: string): Draft {
  const draft = drafts.get(id) ?? new Draft(id);
  drafts.set(id, draft);
  return draft;
}

addEventListener("beforeunload", (event) => {
  for (const draft of drafts.values()) {
    draft.flush();
    if (draft.store.getState().unsaved) event.preventDefault();
  }
});

export const DraftContext = createContext<Draft>(null as never);
export const useDraft = () => use(DraftContext);

export function useDraftState<T>(select: (state: State) => T): T {
  return useStore(useDraft().store, select);
}

export const useFlow = () => useDraftState((state) => state.flow as FlowDetail);
