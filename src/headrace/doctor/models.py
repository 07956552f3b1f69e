"""The probes of chat models and embedding models."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from headrace.common.errors import HeadraceError
from headrace.config.models import split_models
from headrace.doctor.model_trials import Trials
from headrace.doctor.model_uses import Capability, Use, uses
from headrace.doctor.probe import Check, Context, InconclusiveError, Probe
from headrace.intents.texts import MODEL as EXAMPLES_MODEL
from headrace.knowledge.embeddings import DEFAULT_MODEL, Embedders
from headrace.llm.agent_loop import models
from headrace.llm.providers import local

_LOCAL_SLOWDOWN = 10
_NOT_DOWNLOADED = "It was not tried, because it is not downloaded. To download it, add --download."
_FIX_PROVIDER = "Look at the model's name, its key (headrace keys list), and providers in headrace.yaml."


def chat_models(context: Context) -> Iterator[Probe]:
    """One probe for each model and set of parameters, however many nodes share them."""
    groups: defaultdict[str, list[Use]] = defaultdict(list)
    for use in uses(context):
        for name in _names(context, use):
            choice = replace(use.choice, model=name)
            groups[repr((choice, use.timeout))].append(replace(use, choice=choice))
    for group in groups.values():
        users = list(dict.fromkeys(use.user for use in group))
        yield Probe("model", group[0].choice.model or "(none)", list(_chat_checks(context, group)), users)


def _names(context: Context, use: Use) -> list[str]:
    try:
        return split_models(context.engine.service(models).expand(use.choice.model))
    except HeadraceError:  # The first check reports it.
        return [use.choice.model or context.project.settings.model or ""]


def _chat_checks(context: Context, group: list[Use]) -> Iterator[Check]:
    known, choice, seconds = context.engine.service(models), group[0].choice, context.seconds
    trials = Trials(known, choice, group[0].timeout, context.spend.add)

    async def load(model_id: str) -> None:
        if not context.may_download and not await asyncio.to_thread(local.is_downloaded, model_id):
            raise InconclusiveError(_NOT_DOWNLOADED)
        await known.prepare(choice.model)

    async def answer() -> None:
        known.check(known.expand(choice.model))
        await trials.answer()

    with suppress(HeadraceError):
        provider, model_id = known.resolve(choice.model)
        if known.is_local(provider):
            seconds *= _LOCAL_SLOWDOWN
            fix, deadline = "Look at the model's name.", None if context.may_download else seconds
            yield Check("load", partial(load, model_id), fix, deadline, is_prerequisite=True)
    yield Check("answer", answer, _FIX_PROVIDER, seconds, is_prerequisite=True)
    always: list[Capability] = ["tool call", "schema", "stream"]
    attempts = {
        "tool call": trials.tool_call,
        "schema": trials.schema,
        "stream": trials.stream,
        "forced tool call": trials.forced_tool_call,
        "JSON mode": trials.json_mode,
    }
    for name, attempt in attempts.items():
        users = ", ".join(use.user for use in group if name in use.needs)
        if users or name in always:
            fix = f"Choose another model, or other parameters, for {users}."
            yield Check(name, attempt, fix, seconds, is_needed=bool(users))


def embedding_models(context: Context) -> Iterator[Probe]:
    settings = context.project.settings.knowledge
    collections: defaultdict[str, list[str]] = defaultdict(list)
    for name in context.collections:
        chosen = settings[name].embeddings if name in settings else None
        collections[chosen or DEFAULT_MODEL].append(name)
    deadline = None if context.may_download else context.seconds
    for setting, users in collections.items():
        fix = f"Look at knowledge.{users[0]}.embeddings in headrace.yaml, and at its provider's key."
        check = Check("embedding", partial(_embed, context, setting), fix, deadline)
        yield Probe("embeddings", setting, [check], users)
    if context.graph.has_examples and (setting := f"local:{EXAMPLES_MODEL}") not in collections:
        # Without it, the chat model chooses the edge.
        check = Check("embedding", partial(_embed, context, setting), "", deadline, is_needed=False)
        yield Probe("embeddings", setting, [check], ["examples"])


async def _embed(context: Context, setting: str) -> str:
    embedders = context.engine.service(Embedders)
    embedder, is_local = embedders.get(setting), embedders.is_local(setting)
    if is_local and not context.may_download:
        from headrace.knowledge.onnx_model import downloaded

        model_id = embedders.name(setting).partition(":")[2]
        if not (context.project.root / Path(model_id).expanduser()).is_dir() and not downloaded(model_id):
            raise InconclusiveError(_NOT_DOWNLOADED)
    [vector] = await embedder.embed(["ready"])
    if not is_local:
        context.spend.add(0, None)
    return f"{len(vector)} dimensions."
