"""Projects to start from. Each folder here is one."""

import os
import shutil
from pathlib import Path

from headrace.common.errors import HeadraceError
from headrace.project.layout import DATA_FOLDER, SETTINGS_FILE

HOSTED_MODELS = {
    "OPENAI_API_KEY": "openai:gpt-5.6-terra",
    "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-5-5",
    "GEMINI_API_KEY": "gemini:gemini-3.8-flash",
}
LOCAL_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
_HERE = Path(__file__).parent


def names() -> list[str]:
    return sorted(path.parent.name for path in _HERE.glob(f"*/{SETTINGS_FILE}"))


def files_of(starter: str) -> dict[Path, Path]:
    """Where each of a starter's files is, by its path in a project."""
    if starter not in names():
        raise HeadraceError("usage", f'There is no starter "{starter}". Choose from: {", ".join(names())}.')
    paths = (
        path
        for path in sorted((_HERE / starter).rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    )
    return {path.relative_to(_HERE / starter): path for path in paths}


def create(folder: Path, starter: str) -> str:
    """Returns the model that the project was given: that of the first provider with a key in the environment."""
    files = files_of(starter)
    if taken := [str(name) for name in files if (folder / name).exists()]:
        raise HeadraceError("conflict", f"{folder} already has {', '.join(taken)}. Choose another folder.")
    for name, source in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / name)
    if not (folder / ".gitignore").exists():
        (folder / ".gitignore").write_text(f"{DATA_FOLDER}/\n__pycache__/\n")
    model = next(
        (model for variable, model in HOSTED_MODELS.items() if os.environ.get(variable)), LOCAL_MODEL
    )
    settings = folder / SETTINGS_FILE
    settings.write_text(settings.read_text("utf-8").replace(LOCAL_MODEL, model), "utf-8")
    return model
