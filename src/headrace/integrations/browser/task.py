"""Runs a model's agent loop on a page: tool calls become browser actions, and their reports become tool results."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.messages import Message, Reply, ToolSpec
from headrace.common.values import to_text
from headrace.config.policies import Gate
from headrace.config.value_schemas import SchemaValidator
from headrace.engine import approvals, staff
from headrace.engine.step import Step
from headrace.integrations.browser import snapshots
from headrace.integrations.browser.actions import Action
from headrace.integrations.browser.session import BrowserSession
from headrace.llm.agent_loop import AgentLoop, BoundTool
from headrace.llm.python_tools import argument_scope

Report = dict[str, Any]
_PAGE, _TEXT = "\n\n# Page\n", "\n\n# Text\n"
_TEXTS_KEPT = 2
_MAX_APPROVALS = 10
_REOPENED = "The browser was restarted and the page opened again. What you submitted before stays submitted."


class TaskAborted(Exception):
    """Ends the task with an error. It is not a HeadraceError, because the agent loop would pass that to the model."""

    def __init__(self, error: HeadraceError) -> None:
        self.error = error


class BrowserAgent:
    def __init__(
        self, agent_loop: AgentLoop, session: BrowserSession, gate: Gate | None, max_steps: int
    ) -> None:
        self._agent_loop = agent_loop
        self._step = agent_loop.step
        self._session = session
        self._gate = gate
        self._max_steps = max_steps
        self.steps = 0
        self.page: Report = {}
        self.downloads: list[dict[str, Any]] = []
        self._action_lock = self._step.new_lock()
        self._reply_number = 0
        self._seen: Report = {}
        """The page that the model saw when it wrote its latest reply."""
        self._has_failed = False
        self._sent_from: dict[tuple[str, snapshots.Target | None], str] = {}

    async def run(self, first_page: Report, specs: Sequence[ToolSpec]) -> Reply:
        agent_loop = self._agent_loop
        agent_loop.messages[0]["content"] += f"\n\n{self._accept_report(first_page)}"
        agent_loop.tools = [BoundTool(spec, partial(self._call, spec)) for spec in specs]
        agent_loop.abridge = abridge
        try:
            return await agent_loop.run(self._max_steps + 1)
        except TaskAborted as ended:
            raise ended.error from None

    async def _call(self, spec: ToolSpec, name: str, arguments: dict[str, Any]) -> str:
        async with self._action_lock:
            if self._reply_number != len(self._agent_loop.replies):
                self._reply_number = len(self._agent_loop.replies)
                self._seen, self._has_failed = self.page, False
            if self._has_failed:  # Otherwise a form could be submitted with a field missing.
                raise HeadraceError("skipped", "Not done, because the action before it failed.")
            try:
                return await self._do(name, self._action(spec, arguments))
            except Exception:
                self._has_failed = True
                raise

    def _action(self, spec: ToolSpec, arguments: dict[str, Any]) -> Action:
        if fault := SchemaValidator(spec.parameters).first_error(arguments):
            raise HeadraceError("bad_arguments", f"The arguments for {spec.name} are wrong. {fault}.")
        if spec.name == "giveUp":
            raise TaskAborted(
                self._agent_loop.unusable("task_failed", f"The model gave up: {arguments['reason']}")
            )
        if self.steps >= self._max_steps:
            message = f"The task was not done after {self.steps} actions. Raise maxSteps, or simplify it."
            raise TaskAborted(HeadraceError("max_iterations", message, reasoning=self._agent_loop.reasoning))
        self.steps += 1
        if "ref" not in arguments:
            return Action(spec.name, arguments)
        target = snapshots.targets(self._seen["snapshot"]).get(arguments["ref"])
        if target is None:
            raise HeadraceError("bad_arguments", f'The latest page has no ref "{arguments["ref"]}".')
        sent_from = self._sent_from.get((self._seen["url"], target))
        return Action(spec.name, arguments, target, self._seen["view"], sent_from)

    async def _do(self, name: str, action: Action) -> str:
        """Perform an action. If it would submit something, ask for an approval and then perform it again."""
        self._step.stream_event("tool", name=action.name, arguments=action.arguments)
        approved = None
        for attempt in (f"{name}.{n}" for n in range(1, _MAX_APPROVALS + 1)):
            try:
                await self._session.prepare(attempt, action)
            except HeadraceError as error:
                # The error is not recorded under this name, so a replay would not raise it again. It must end the task.
                raise TaskAborted(error) from None
            report = await self._session.perform(attempt, action, approved)
            if not is_report(report) or "asks" not in report:
                break
            await self._approve(attempt, report)
            approved = report["asks"]
            action = replace(action, name="send") if action.name == "look" else action
        else:
            message = f"What the page would submit changed {_MAX_APPROVALS} times, so it was not sent."
            raise TaskAborted(HeadraceError("browser_error", message))
        # Shadow mode has stubbed the action, or an operator has confirmed that it happened.
        if not is_report(report):
            self._note_sending(action, "lost")
            return f"Done, but the page after it was not seen. Do not do it again. {to_text(report or '')}"
        if report["sent"]:
            self._note_sending(action, _window_of(report))
        self._has_failed = "error" in report
        return self._accept_report(report)

    async def _approve(self, name: str, report: Report) -> None:
        step, gate, shown = self._step, self._gate, report["asks"]["shown"]
        self.downloads += report["downloads"]

        def is_needed() -> bool:
            when = gate and gate.when
            return report["repeats"] or not when or when.is_true(argument_scope(step, shown))

        try:
            if not step.recall(f"{name}.gate", is_needed):
                return
        except HeadraceError as error:
            raise TaskAborted(error) from None
        self._session.park()
        summary = f"Submit {shown['url']:.200} ({shown['action']}) with {to_text(shown['fields']):.500}."
        if report["repeats"]:
            summary += " This was done once already, before the browser was lost."
        arguments = shown | {"screenshot": report["screenshot"]}
        expires, recipient = (gate.expires, staff.recipient(step, gate.notify)) if gate else (None, None)
        question = approvals.Question(step.node.name, summary, arguments, expires, recipient)
        decision = await approvals.ask(step, f"{name}.approval", question)
        step.note = {"approval": {field: decision.get(field) for field in ("status", "by", "note")}}
        if decision["status"] != "approved":
            raise TaskAborted(HeadraceError(decision["status"], summary))

    def _note_sending(self, action: Action, window: str) -> None:
        if action.name in ("click", "press") and not self._session.policy.idempotent:
            self._sent_from[self._seen["url"], action.target] = window

    def _accept_report(self, report: Report) -> str:
        """Make the report the current page, and return it as text for the model."""
        is_reopened = bool(self.page) and _window_of(report) != _window_of(self.page)
        self.page = report
        self.downloads += report["downloads"]
        lines = [
            _REOPENED * is_reopened,
            f"Failed: {report['error']}" if "error" in report else report.get("note"),
            *report["warnings"],
            *(f'Downloaded "{each["name"]}", {each["size"]} bytes.' for each in report["downloads"]),
            f'You are at {report["url"]:.500} ("{report["title"]:.200}").',
            *(f"Tab {number}: {url:.200}" for number, url in enumerate(report["tabs"], 1)),
        ]
        text = _TEXT + report["text"] if "text" in report else ""
        return "".join(["\n".join(filter(None, lines)), text, _PAGE, report["snapshot"]])


def is_report(result: Any) -> bool:
    return isinstance(result, dict) and "snapshot" in result and "view" in result


def abridge(messages: list[Message]) -> list[Message]:
    """Keep only the latest page and the latest texts, so that the request does not grow by a page with each step."""
    abridged = list(messages)
    for heading, roles, kept in ((_PAGE, ("user", "tool"), 1), (_TEXT, ("tool",), _TEXTS_KEPT)):
        places = [
            i for i, each in enumerate(abridged) if each["role"] in roles and heading in each["content"]
        ]
        for index in places[:-kept]:
            abridged[index] = abridged[index].copy()
            abridged[index]["content"] = abridged[index]["content"].rpartition(heading)[0]
    return abridged


def _window_of(report: Report) -> str:
    return str(report["view"]).partition(".")[0]


def may_have_sent(step: Step) -> bool:
    """Whether any action of this step's task may have sent something to a site."""
    return any(
        each.phase == "unknown"
        or each.data is None
        or (
            isinstance(each.data, dict)
            and (each.data.get("sent") or each.data.get("code") == "outcome_unknown")
        )
        for each in step.records_under("model.")
    )
