"""All that one import produces: flows, additions to headrace.yaml, secrets, and the report."""

import unicodedata
from collections.abc import Callable, Collection
from copy import copy
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.config.problems import Problem, errors_in
from headrace.config.project import ProjectSettings
from headrace.importers.draft import Draft, free_name, to_yaml, words_in
from headrace.importers.report import Report
from headrace.project.folder import Project
from headrace.tools.toolbox import Toolbox

_MAX_ROUNDS = 4


class Bundle:
    format = ""

    def __init__(self, project: Project, taken: Collection[str], refusals: dict[str, str]) -> None:
        self.project = project
        self.refusals = refusals
        """The original nodes that must become placeholders, by id, with the reason."""
        self.drafts: list[Draft] = []
        self.files: dict[str, str] = {}
        """The text of each file, by its path in the project."""
        self.settings: dict[str, Any] = {}
        """The entries to add to headrace.yaml."""
        self.secrets: dict[str, str] = {}
        """Values for the key store, by the name of a secret or provider."""
        self.report = Report()
        self._ids = {id.casefold() for id in taken}
        self._references: dict[tuple[str, str | None], str] = {}

    def draft(self, title: str, *, is_disabled: bool = False) -> Draft:
        wanted = unicodedata.normalize("NFC", "-".join(words_in(title.lower()))[:50].strip("-")) or "imported"
        id = free_name(wanted, lambda id: id.casefold() in self._ids, "-")
        self._ids.add(id.casefold())
        self.drafts.append(Draft(id, title or id, is_disabled=is_disabled))
        return self.drafts[-1]

    def secret(self, purpose: str, value: str | None) -> str:
        if (purpose, value) not in self._references:
            wanted = "_".join(words_in(purpose.upper().encode("ascii", "ignore").decode()))[:60]
            stored = self.project.secrets.keys.names() if value else ()
            name = free_name(wanted, lambda name: name in stored or name in self._references.values(), "_")
            self._references[purpose, value] = name
            if value:
                self.secrets[name] = value
            else:
                self.report.add(
                    "todo", f"The file does not hold this secret. Store it: headrace keys set {name}"
                )
        return f"${{secret.{self._references[purpose, value]}}}"

    def provider_key(self, provider: str, value: str) -> None:
        if provider in self.project.secrets.keys.names():
            return
        if value:
            self.secrets.setdefault(provider, value)
        else:
            self.report.add(
                "todo", f"The file holds no key for {provider}. Store one: headrace keys set {provider}"
            )

    def declare(self, section: str, name: str, value: Any) -> None:
        """Add an entry to headrace.yaml, unless it has one of that name."""
        if name not in getattr(self.project.settings, section):
            self.settings.setdefault(section, {}).setdefault(name, value)

    def settings_text(self) -> str:
        return to_yaml(self.settings)

    def problems(self) -> list[Problem]:
        """The errors that `headrace check` would report in the new files, with the new settings."""
        project, added = copy(self.project), ProjectSettings.model_validate(self.settings)
        merged = {
            name: getattr(project.settings, name) | value
            if isinstance(value := getattr(added, name), dict)
            else value
            for name in self.settings
        }
        project.settings = project.settings.model_copy(update=merged)
        deployed = {file: text for file, text in self.files.items() if not file.startswith("flows/disabled/")}
        return errors_in(project.compile(deployed, Toolbox(None)).problems)


def translate_and_check(
    translate: Callable[[Bundle], None], project: Project, taken: Collection[str]
) -> Bundle:
    """Translate and check. Whatever fails the check becomes a placeholder, so that the rest can be deployed."""
    refusals: dict[str, str] = {}
    for round in range(1, _MAX_ROUNDS + 1):
        bundle = Bundle(project, taken, dict(refusals))
        translate(bundle)
        bundle.files |= {draft.file: draft.text() for draft in bundle.drafts}
        if not bundle.files:
            raise HeadraceError("bad_file", "The file holds no node that is part of a flow.")
        drafts = {draft.file: draft for draft in bundle.drafts}
        problems = [problem for problem in bundle.problems() if problem.field != "toolName"]
        for problem in problems:
            if problem.file in drafts and (origin := drafts[problem.file].origins.get(problem.node)):
                cause = problem.message.removeprefix(f'"{problem.node}": ')
                refusals.setdefault(origin, f"It fails Headrace's check: {cause}")
        if refusals == bundle.refusals or round == _MAX_ROUNDS:
            break
    for problem in problems:
        bundle.report.add("todo", f"Fix this before deploying: {problem}")
    return bundle
