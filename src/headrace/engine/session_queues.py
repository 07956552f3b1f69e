"""The unfinished runs of each session, in the order of their arrival. Only the first one executes."""

from collections.abc import Sequence

from headrace.store.rows import ConversationKey


class SessionQueues:
    def __init__(self) -> None:
        self._queues: dict[ConversationKey, list[int]] = {}
        self._runs: dict[int, tuple[ConversationKey, int]] = {}
        """The session and place of each run."""
        self.blocked: set[ConversationKey] = set()
        """The sessions whose first run needs an operator."""

    def __getitem__(self, session: ConversationKey) -> Sequence[int]:
        return self._queues.get(session, ())

    def __contains__(self, run_id: int) -> bool:
        return run_id in self._runs

    def session_of(self, run_id: int) -> ConversationKey:
        return self._runs[run_id][0]

    def add(self, session: ConversationKey, run_id: int, place: int) -> int:
        """Append a run and return its place, which is last even if it was retried or the clock was set back."""
        queue = self._queues.setdefault(session, [])
        place = max(place, self._runs[queue[-1]][1] + 1) if queue else place
        self._runs[run_id] = session, place
        queue.append(run_id)
        return place

    def add_unordered(self, session: ConversationKey, run_id: int) -> None:
        """Put a run in a queue of its own, where it blocks no other run."""
        self.add(session._replace(id=f"\t{run_id}"), run_id, run_id)

    def remove(self, run_id: int) -> int | None:
        """Remove a run. Returns the run that has become first, if any."""
        session, _ = self._runs.pop(run_id)
        queue = self._queues.pop(session)
        was_first = queue[0] == run_id
        queue.remove(run_id)
        if was_first and self.blocked:
            self.blocked.discard(session)
        if not queue:
            return None
        self._queues[session] = queue
        return queue[0] if was_first else None
