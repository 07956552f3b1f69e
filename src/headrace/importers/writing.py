"""Puts an import's files into a project."""

from headrace.authoring.drafts import write_file
from headrace.authoring.rewriting import rewrite
from headrace.common.errors import HeadraceError
from headrace.config.document import Document
from headrace.importers.bundle import Bundle
from headrace.project.layout import SETTINGS_FILE


def write(bundle: Bundle, *, overwrite: bool) -> list[str]:
    """Returns the files that it wrote. headrace.yaml only gains entries, and keeps its comments."""
    project, files = bundle.project, dict(bundle.files)
    twins = [file.removesuffix(".yaml") + ".yml" for file in files if file.startswith("flows/")]
    for unwanted, remedy in (
        (twins, "Move them away"),
        ([] if overwrite else files, "Add --overwrite to replace them"),
    ):
        if existing := ", ".join(file for file in unwanted if (project.root / file).exists()):
            raise HeadraceError(
                "conflict",
                f"Nothing was written, because the project has {existing} already. "
                f"{remedy}, or add --rename to give the new flows other names.",
            )
    if bundle.settings:
        before = Document(SETTINGS_FILE, project.settings_text).data
        added = {
            key: (before.get(key) or {}) | value if isinstance(value, dict) else value
            for key, value in bundle.settings.items()
        }
        files[SETTINGS_FILE] = rewrite(project.settings_text, before, before | added)
    for file, text in files.items():
        (project.root / file).parent.mkdir(parents=True, exist_ok=True)
        write_file(project.root / file, text)
    return [*files]
