"""Playbooks: standing instructions that are added to every conversation prompt."""

from pathlib import PurePosixPath
from typing import Any

from pydantic import Field

from headrace.config.document import Document
from headrace.config.problems import Problem
from headrace.config.settings import Settings
from headrace.script.templates import Prompt


class Block(Settings):
    id: str | None = None
    type: str
    data: dict[str, Any] = Field(default_factory=dict)

    def as_markdown(self) -> str:
        text = self.data.get("text", "")
        match self.type:
            case "header":
                return f"{'#' * int(self.data.get('level', 2))} {text}"
            case "list":
                bullet = "1." if self.data.get("style") == "ordered" else "-"
                items = [
                    item.get("content", "") if isinstance(item, dict) else item for item in self.data["items"]
                ]
                return "\n".join(f"{bullet} {item}" for item in items)
            case "quote":
                return f"> {text}\n> {self.data.get('caption', '')}".removesuffix("\n> ")
            case "code":
                return f"```\n{self.data['code']}\n```"
            case "delimiter":
                return "---"
            case "paragraph":
                return str(text)
        raise ValueError(f'unknown block type "{self.type}"')


class PlaybookSettings(Settings):
    id: str | None = None
    name: str | None = None
    prompt: str = ""
    blocks: list[Block] = Field(default_factory=list)


class Playbook:
    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.problems: list[Problem] = []
        self.prompt = Prompt("")
        try:
            is_yaml = PurePosixPath(file).suffix.lower() in (".yaml", ".yml")
            self.prompt = Prompt((self._from_yaml(text) if is_yaml else text).strip())
        except ValueError as error:
            self.problems.append(Problem(file, 1, f"{error}."))
        except (KeyError, TypeError) as error:
            self.problems.append(Problem(file, 1, f"a block's data is incomplete ({error})."))

    def _from_yaml(self, text: str) -> str:
        document = Document(self.file, text)
        self.problems = document.problems
        written = document.data is not None and document.validate(PlaybookSettings, document.data)
        if not written:
            return ""
        parts = [
            written.name and f"# {written.name}",
            written.prompt,
            *map(Block.as_markdown, written.blocks),
        ]
        return "\n\n".join(filter(None, parts))
