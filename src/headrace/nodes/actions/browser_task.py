import asyncio
from dataclasses import replace
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from headrace.common.errors import HeadraceError
from headrace.config.models import ModelNames
from headrace.config.policies import Gate, as_gate
from headrace.config.settings import JsonSchema, Settings
from headrace.engine.backend import Backend
from headrace.engine.effects import Effect
from headrace.engine.step import Emit, Step
from headrace.flow.checks import Check
from headrace.integrations.browser import actions, files
from headrace.integrations.browser.hosts import Hosts, web_address
from headrace.integrations.browser.pool import require_playwright
from headrace.integrations.browser.session import BrowserSession
from headrace.integrations.browser.task import BrowserAgent, is_report, may_have_sent
from headrace.integrations.browser.uploads import Uploads
from headrace.integrations.http.policy import AddressPolicy
from headrace.llm.agent_loop import models
from headrace.llm.bound_tools import NOT_APPROVED
from headrace.llm.model_node import ModelNode, ModelSettings, check_model
from headrace.script.templates import Identifier, Prompt, Text, Url
from headrace.security.sealed_tokens import has_sealed_token

if TYPE_CHECKING:
    from headrace.integrations.browser.window import WindowSettings

DEFAULT_MODEL = "gpt-4o"


def _listed(written: Any) -> Any:
    return [written] if isinstance(written, str) else written


def _by_name(written: Any) -> Any:
    if isinstance(written, list):
        written = {name: f"${{secret.{name}}}" for name in map(str, written)}
    if not isinstance(written, dict):
        return written
    return {name: each if isinstance(each, dict) else {"value": each} for name, each in written.items()}


class SecretSettings(Settings):
    value: str = Field(min_length=1)
    """Write `${secret.NAME}`."""
    hosts: Annotated[list[str], BeforeValidator(_listed)] = Field(default_factory=list)
    """Where it may be typed. Defaults to the host of `startUrl`, or else to `allowedHosts`."""


class SubmitGate(Gate):
    before: Literal["submit"] = "submit"


class BrowserSettings(ModelSettings):
    model: ModelNames | None = Field(default=None, json_schema_extra={"format": "model"})
    """`provider:model`. Defaults to the project's, or else to gpt-4o."""
    prompt: Prompt
    """The task."""
    start_url: Url | None = None
    """The page to start on. If a template supplies its host, it cannot reach a private address unless
    `network.allow` lists it.
    """
    allowed_hosts: Annotated[list[Text], BeforeValidator(_listed)] | None = None
    """The only hosts that the browser may contact, besides that of `startUrl`. Defaults to any public one."""
    max_steps: int = Field(default=30, ge=1, le=1000)
    """The maximum number of browser actions."""
    output_schema: JsonSchema | None = None
    """A JSON Schema that `result` must match."""
    profile: Identifier | None = None
    """Tasks with the same profile share cookies and site storage, and so a login."""
    secrets: Annotated[dict[str, SecretSettings], BeforeValidator(_by_name)] = Field(default_factory=dict)
    """Secrets that the model may type by name. It never sees their values."""
    uploads: Annotated[list[str], BeforeValidator(_listed)] = Field(default=["files/**/*"])
    """Patterns of the project's files that the model may upload."""
    approval: Annotated[
        SubmitGate | None,
        BeforeValidator(as_gate),
    ] = None
    """Have an operator approve everything that a page submits. `when` can read `url`, `to`, `action` and `fields`."""
    send_ai_message: bool = False
    """Also send the result to the user."""


class BrowserTask(ModelNode[BrowserSettings]):
    """Has a model carry out a task in a web browser."""

    type_name = "browserTask"
    category = "Actions"
    takes_once_key = True
    handles = ("model",)
    attaches_as = "tool"
    ports = ("main", *NOT_APPROVED)
    output_fields = ("result", "url", "title", "screenshot", "downloads", "steps", "usage")

    @property
    def acts(self) -> bool:
        return True

    @property
    def sends_messages(self) -> bool:
        return self.settings.send_ai_message

    def check(self, check: Check) -> None:
        settings = self.settings
        check_model(check, self, self.choice.model or check.settings.model or DEFAULT_MODEL)
        try:
            require_playwright()
        except HeadraceError as error:
            self.warn(error.message)
        if settings.start_url and not settings.start_url.source.startswith(
            ("{", "${", "http://", "https://")
        ):
            self.error("the URL must start with http:// or https://.", "startUrl")
        check.gate(self, "approval", settings.approval)
        check.attempt(self, "allowedHosts", lambda: Hosts(self._written_hosts))
        for name, secret in settings.secrets.items():
            check.secret(self, f"secrets.{name}", secret.value)
            check.attempt(self, f"secrets.{name}", partial(Hosts, secret.hosts))
            if not (secret.hosts or self._has_own_site or self._written_hosts):
                self.error(f'say where "{name}" may be typed: give it "hosts", or set startUrl.', "secrets")
        for pattern in map(PurePath, settings.uploads):
            if pattern.anchor or ".." in pattern.parts or not pattern.parts:
                self.error(
                    f'"{pattern}" is not inside the project. Write files/*.pdf or the like.', "uploads"
                )
        if settings.approval:
            check.allow_names(settings.approval.when, ("url", "to", "action", "fields", "requests"))

    async def warm_up(self, engine: Backend) -> None:
        await engine.service(models).prepare(self._model(engine))

    async def run(self, step: Step) -> Any:
        settings = self.settings
        arguments = {
            "task": settings.prompt and settings.prompt.render(step),
            "url": settings.start_url and settings.start_url.render(step),
        }
        task = Effect(
            "browser",
            self.id,
            arguments,
            lambda _: self._run_session(step),
            settings,
            parts_may_have_acted=lambda: may_have_sent(step),
        )
        try:
            return await step.effect("task", task)
        except HeadraceError as error:
            if error.code in NOT_APPROVED:
                return Emit((error.code, step.input))
            raise

    async def _run_session(self, step: Step) -> dict[str, Any]:
        settings = self.settings
        url = str(web_address(settings.start_url.render(step))) if settings.start_url else None
        if url and has_sealed_token(url):
            raise HeadraceError(
                "token_refused", "A fetched token cannot go in startUrl, where the model reads it."
            )
        profile = settings.profile.render(step) if settings.profile else None
        session = BrowserSession(step, lambda: self._window_settings(step, url), settings, profile)
        try:
            output = await self._run_agent(step, session, url)
        except asyncio.CancelledError:  # The run is being unloaded from memory, and may resume soon.
            session.park()
            raise
        except Exception:  # The saved cookies are kept, for a retry.
            session.close()
            raise
        session.close()
        session.forget()
        return output

    async def _run_agent(self, step: Step, session: BrowserSession, url: str | None) -> dict[str, Any]:
        settings = self.settings
        agent_loop = self.agent_loop(step)
        agent_loop.choice = replace(self.choice, model=self._model(step.engine))
        agent_loop.instructions = f"{actions.INSTRUCTIONS}\n\n{agent_loop.instructions}".strip()
        first_page = await session.open(url)
        if not is_report(first_page):  # A scenario's stub replaces the whole task.
            return dict.fromkeys(self.output_fields) | {"result": first_page, "url": url, "downloads": []}
        task = BrowserAgent(agent_loop, session, settings.approval, settings.max_steps)
        uploads = await asyncio.to_thread(Uploads(step.engine.root, settings.uploads).names)
        reply = await task.run(first_page, list(actions.specs(list(settings.secrets), uploads)))
        downloads = await self._with_data(step, task.downloads)
        self.answer(step, reply)
        return {
            "result": agent_loop.data if self.shape else reply["message"]["content"],
            **{name: task.page[name] for name in ("url", "title", "screenshot")},
            "downloads": downloads,
            "steps": task.steps,
            "usage": agent_loop.usage,
        }

    async def _with_data(self, step: Step, downloads: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Add each download's bytes, unless a model called this node as a tool and so has no use for them."""
        if not downloads or self.attached_to or step.engine.is_offline:
            return downloads
        await step.commit()
        return [each | {"data": (await files.fetch(step.engine, each["id"])).content} for each in downloads]

    def _model(self, engine: Backend) -> str:
        return self.choice.model or engine.settings.model or DEFAULT_MODEL

    @property
    def _has_own_site(self) -> bool:
        return self.settings.start_url is not None and not self.settings.start_url.has_computed_host

    @property
    def _written_hosts(self) -> list[str]:
        return [host.source for host in self.settings.allowed_hosts or () if not host.expressions]

    def _window_settings(self, step: Step, url: str | None) -> "WindowSettings":
        """Only hosts that the author wrote literally may be private addresses or receive secrets."""
        from headrace.integrations.browser.task_secrets import Secret, TaskSecrets
        from headrace.integrations.browser.window import WindowSettings

        settings, engine = self.settings, step.engine
        start = web_address(url) if url and self._has_own_site else None
        own = [str(start.origin())] if start else []
        listed = settings.allowed_hosts
        secrets = {
            name: Secret(
                engine.secrets.expand(secret.value), Hosts(secret.hosts or own or self._written_hosts)
            )
            for name, secret in settings.secrets.items()
        }
        place = [f"[{start.raw_host}]:{start.port}"] if start else []
        return WindowSettings(
            None if listed is None else Hosts([*own, *(host.render(step) for host in listed)]),
            AddressPolicy([*engine.settings.network.allow, *place]),
            TaskSecrets(secrets),
            Uploads(engine.root, settings.uploads),
            needs_approval=settings.approval is not None,
        )
