"""Runs each browser action as an effect, and reopens the window when it has been lost."""

from collections.abc import Awaitable, Callable
from itertools import count
from typing import TYPE_CHECKING, Any

from headrace.common.errors import HeadraceError
from headrace.config.policies import EffectPolicy
from headrace.engine.effects import Effect
from headrace.engine.step import Step
from headrace.integrations.browser import files, profiles
from headrace.integrations.browser.actions import READS, Action
from headrace.integrations.browser.pool import BrowserPool, require_playwright

if TYPE_CHECKING:
    from headrace.integrations.browser.window import Report, Window, WindowSettings

DEFAULT_TIMEOUT = 60


class BrowserSession:
    """One step's use of the browser.

    A step is replayed from its start without a browser. It needs one only from the first action that has no record.
    """

    def __init__(
        self,
        step: Step,
        window_settings: Callable[[], "WindowSettings"],
        policy: EffectPolicy,
        profile: str | None,
    ) -> None:
        self._step = step
        self._window_settings = window_settings
        self.policy = policy
        self._key = (step.run_id, step.key(""))
        self._pool = step.engine.service(BrowserPool)
        self._saved_state = files.SealedValue(step.engine, step.key(""), step.run_id)
        self._profile = profile

    async def open(self, url: str | None) -> Any:
        """Open the first page and return its report. If a stub replaces the browser, return the stub's value."""

        async def start() -> "Report":
            profile = files.SealedValue.profile(self._step.engine, self._profile) if self._profile else None
            return await self._open_window(url, profile and await profile.load())

        effect = self._effect({"action": "open", "url": url}, start, only_reads=True)
        if self._will_execute("open", effect):
            await self._acquire_slot()
        return await self._step.effect("open", effect)

    async def prepare(self, name: str, action: Action) -> None:
        """Make sure that a window is open, unless the action's result is already recorded."""
        if self._will_execute(name, self._action_effect(action, None)):
            await self._acquire_slot()
            window = self._pool.windows.get(self._key)
            if not (window and window.is_alive):
                await self._reopen()

    async def perform(self, name: str, action: Action, approved: dict[str, Any] | None) -> Any:
        return await self._step.effect(name, self._action_effect(action, approved))

    def park(self) -> None:
        self._pool.park(self._key)

    def close(self) -> None:
        self._pool.discard(self._key)

    def forget(self) -> None:
        self._saved_state.forget()

    async def _acquire_slot(self) -> None:
        """Wait for a slot in the pool.

        The wait does not count towards an action's timeout, and ends if the run is cancelled.
        """
        async with self._step.cancellable("place"):
            await self._pool.acquire(self._key)

    def _will_execute(self, name: str, effect: Effect) -> bool:
        """Whether the effect will really be executed, and not replayed from its record or stubbed."""
        record = self._step.recorded(name)
        phase = record.phase if record else "cleared"
        is_due = phase == "cleared" or (phase == "started" and effect.is_repeatable)
        return is_due and not self._step.engine.is_offline

    def _action_effect(self, action: Action, approved: dict[str, Any] | None) -> Effect:
        shown = {"action": action.name, **action.arguments} | (
            {"target": str(action.target)} if action.target else {}
        )
        return self._effect(
            shown,
            lambda: self._window.perform(action, approved),
            only_reads=action.name in READS,
            is_idempotent=action.name in ("type", "typeSecret", "hover"),
        )

    async def _reopen(self) -> None:
        step = self._step
        saved = await self._saved_state.load() or {"url": "about:blank", "storage": None, "inputs": []}
        url = saved["url"] if saved["url"].startswith("http") else None
        names = (f"reopen.{n}" for n in count(1))
        name = next(each for each in names if not step.recorded(each))

        async def start() -> "Report":
            return await self._open_window(url, saved["storage"], saved["inputs"])

        await step.effect(name, self._effect({"action": "reopen"}, start, only_reads=True))
        if saved["inputs"]:
            refill = self._effect({"action": "refill"}, lambda: self._window.refill(), is_idempotent=True)
            await step.effect(f"{name}.refill", refill)

    async def _open_window(self, url: str | None, storage: Any, inputs: list[Any] | None = None) -> "Report":
        if self._step.engine.is_offline:
            raise HeadraceError("unavailable", "A scenario starts no browser. Give the task a stub.")
        require_playwright()
        from headrace.integrations.browser.window import Window

        if lost := self._pool.windows.pop(self._key, None):
            await lost.close()
        await self._pool.acquire(self._key)
        window = self._pool.windows[self._key] = Window(self._window_settings())
        report = await window.open(await self._pool.browser(), storage, url, inputs or [])
        if "error" in report:
            message = " ".join(["The page could not be opened.", *report["warnings"], report["error"]])
            raise HeadraceError("browser_error", message, transient=True)
        return report

    @property
    def _window(self) -> "Window":
        if self._key not in self._pool.windows:
            raise HeadraceError("browser_error", "The page was lost before this was done. Call look.")
        return self._pool.windows[self._key]

    def _effect(
        self,
        arguments: dict[str, Any],
        work: Callable[[], Awaitable["Report"]],
        *,
        only_reads: bool = False,
        is_idempotent: bool = False,
    ) -> Effect:
        async def call(_: str) -> "Report":
            try:
                return await self._store_report(await work())
            except BaseException:  # The state of the page is now unknown, so the window is closed.
                self.close()
                raise

        policy = EffectPolicy.model_construct(
            timeout=self.policy.timeout,
            retry=self.policy.retry if arguments["action"] in ("open", "reopen") else None,
            idempotent=is_idempotent or self.policy.idempotent,
        )
        return Effect(
            "browser", self._step.node.id, arguments, call, policy, only_reads, DEFAULT_TIMEOUT, is_part=True
        )

    async def _store_report(self, report: "Report") -> "Report":
        """Store the parts of a report that are too big or too private for the log.

        They commit together with the report.
        """
        window = self._window
        before, saved = window.storage, await window.saved_state(with_databases=self._profile is not None)
        if self._profile:
            await profiles.update(self._step, self._profile, before, window.storage)
        self._saved_state.save(saved)
        engine, run = self._step.engine, self._step.run_id
        if picture := report["screenshot"]:
            report["screenshot"] = files.save(engine, run, "screenshot.jpg", "image/jpeg", picture)
        for download in report["downloads"]:
            data = download.pop("data")
            download["size"] = len(data)
            download["id"] = files.save(engine, run, download["name"], download["mediaType"], data)
        return report
