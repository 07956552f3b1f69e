"""Every kind of channel: those in `kinds/`, and those that packages add through the entry point `headrace.channels`."""

import pkgutil
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from importlib.metadata import entry_points

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.config.channels import WrittenChannel
from headrace.config.document import Document
from headrace.engine.backend import Backend
from headrace.integrations.channels import kinds
from headrace.integrations.channels.channel import AnyChannel, Channel

_GROUP = "headrace.channels"


@cache
def find_kind(name: str) -> type[AnyChannel]:
    """Import a kind, so that a project loads only those that it uses."""
    built_in = [module.name for module in pkgutil.iter_modules(kinds.__path__)]
    if name in built_in:
        module = import_module(f"{kinds.__name__}.{name}")
        defined = (
            each for each in vars(module).values() if getattr(each, "__module__", None) == module.__name__
        )
        return next(each for each in defined if isinstance(each, type) and issubclass(each, Channel))
    installed = entry_points(group=_GROUP)
    if name not in installed.names:
        known = sorted([*built_in, *installed.names])
        hint = did_you_mean(name, known) or f" The kinds are {', '.join(known)}."
        raise HeadraceError("bad_settings", f'there is no kind of channel "{name}".{hint}')
    try:
        found: type[AnyChannel] = installed[name].load()
    except Exception as error:
        raise HeadraceError(
            "bad_settings", f'the channel kind "{name}" could not be loaded: {error!r}.'
        ) from error
    return found


def check_settings(document: Document, channels: Mapping[str, WrittenChannel]) -> None:
    """Report what is wrong with each channel's settings, which only its kind knows."""
    for name, written in channels.items():
        try:
            model = find_kind(written.kind).settings_model
        except HeadraceError as error:
            document.error(("channels", name, "kind"), f'"{name}": {error.message}')
        else:
            document.validate(model, written.model_dump(), ("channels", name), name)


class Channels:
    """A project's channels. Each is made on first use."""

    def __init__(self, engine: Backend) -> None:
        self._engine = engine
        self._made: dict[str, AnyChannel] = {}

    def __getitem__(self, name: str) -> AnyChannel:
        if name not in self._made:
            known = self._engine.settings.channels
            if name not in known:
                message = f'headrace.yaml has no channel "{name:.100}".{did_you_mean(name, known)}'
                raise HeadraceError("no_channel", message)
            kind = find_kind(known[name].kind)
            settings = kind.settings_model.model_validate(known[name].model_dump())
            self._made[name] = kind(name, settings, self._engine)
        return self._made[name]

    async def close(self) -> None:
        for channel in self._made.values():
            await channel.close()
