"""Find a task, a group or a tag among lm-eval's definitions, or in a user's file.

lm-eval needs a quarter of a minute to index its 14,000 files. So it is given only the folders
whose text has the names that are wanted.
"""

import json
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from zseval.errors import InputError
from zseval.extras import import_extra

PREFIX = "lm-eval:"
_FILE_ENDINGS = (".yaml", ".yml")
_NOT_DEFINITIONS = (".py", ".pyc", ".md")


def names_lm_eval(given: object) -> bool:
    """Whether a benchmark is given as lm-eval:NAME or lm-eval:FILE.yaml."""
    return isinstance(given, str) and given.startswith(PREFIX)


def file_in(given: str) -> Path | None:
    """Return the file of lm-eval:FILE.yaml, or None for lm-eval:NAME."""
    if given.lower().endswith(_FILE_ENDINGS):
        return Path(given.removeprefix(PREFIX)).expanduser()
    return None


def benchmark_name(given: str) -> str:
    """Name the benchmark: lm-eval:sciq as it is, and lm-eval:tasks/quiz.yaml as lm-eval:quiz."""
    file = file_in(given)
    return PREFIX + file.stem if file else given


def is_installed() -> bool:
    return find_spec("lm_eval") is not None


@cache
def _texts_by_folder() -> dict[Path, str]:
    root = Path(import_extra("lm_eval", "lm-eval").__path__[0], "tasks")
    texts = {}
    for folder in sorted(path for path in root.iterdir() if path.is_dir()):
        # A tag often stands in a template that has no ending, such as _default_template_yaml.
        files = [path for path in folder.rglob("*") if path.suffix not in _NOT_DEFINITIONS]
        content = b"\n".join(path.read_bytes() for path in files if path.is_file())
        texts[folder] = content.decode(errors="replace")
    return texts


def _folders_with(names: Collection[str]) -> set[Path]:
    """Return the folders that mention any of the names, and those that include their files."""
    texts = _texts_by_folder()
    found = set()
    for name in names:
        as_a_word = re.compile(rf"{re.escape(name)}(?![\w-])")
        found |= {folder for folder, text in texts.items() if as_a_word.search(text)}
    includes = [f"../{folder.name}/" for folder in found]
    return found | {
        folder for folder, text in texts.items() if any(include in text for include in includes)
    }


def _manager_of(folders: Collection[Path], users_folder: Path | None = None) -> Any:
    tasks = import_extra("lm_eval.tasks", "lm-eval")
    # Of two tasks with one name, lm-eval's whole index keeps the first, and a list of folders
    # keeps the last.
    paths = sorted(folders, reverse=True)
    if users_folder:
        paths.append(users_folder)
    manager = tasks.TaskManager(include_path=paths, include_defaults=False)
    _gather_tags(manager.task_index)
    return manager


def _gather_tags(index: Mapping[str, Any]) -> None:
    """Give each tag its tasks from every folder. lm-eval keeps only those of the last."""
    tags = {name: entry for name, entry in index.items() if entry.kind.name == "TAG"}
    for tag in tags.values():
        tag.tags.clear()
    for name, entry in index.items():
        if entry.kind.name in ("TASK", "PY_TASK"):
            for tag_name in entry.tags & tags.keys():
                tags[tag_name].tags.add(name)


def lm_eval_has(name: str) -> bool:
    """Whether lm-eval is installed, and has a task, a group or a tag of this name."""
    if not name or not is_installed():
        return False
    folders = _folders_with([name])
    return bool(folders) and name in _manager_of(folders).task_index


def _names_inside(definition: Any, index: Mapping[str, Any]) -> Iterator[str]:
    """Yield each name that a group's definition refers to, at any depth."""
    if isinstance(definition, str):
        yield definition
        entry = index.get(definition)
        if entry and entry.kind.name == "GROUP":
            yield from _names_inside(entry.cfg.get("task"), index)
    elif isinstance(definition, list):
        for member in definition:
            yield from _names_inside(member, index)
    elif isinstance(definition, Mapping):
        yield from _names_inside(definition.get("group"), index)
        yield from _names_inside(definition.get("task"), index)


def _with_members(name: str, users_entry: Any = None) -> Any:
    """Index more of lm-eval's folders, until all that `name` holds has been looked for."""
    users_folder = users_entry.yaml_path.parent if users_entry else None
    folders: set[Path] = set()
    searched: set[str] = set()
    manager = _manager_of(folders, users_folder)
    while True:
        index = manager.task_index
        if users_entry:
            index[name] = users_entry
        # A tag that is known may still have tasks in other folders.
        wanted = {
            member
            for member in _names_inside(name, index)
            if member not in index or index[member].kind.name == "TAG"
        }
        new_folders = _folders_with(wanted - searched) - folders if wanted else set()
        if not new_folders:
            return manager
        searched |= wanted
        folders |= new_folders
        manager = _manager_of(folders, users_folder)


def _entry_of_file(file: Path) -> Any:
    """Have lm-eval read one file. It indexes only folders, so it gets one that includes it."""
    if not file.is_file():
        raise InputError(f"There is no {file}. Check the path.")
    path = file.resolve()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "task.yaml").write_text(json.dumps({"include": str(path)}))
        manager = _manager_of([Path(folder)])
    for entry in manager.task_index.values():
        if entry.yaml_path:  # a tag has none
            return replace(entry, yaml_path=path)
    manager.load(str(path))  # The index skips a faulty file in silence. This names the fault.
    raise InputError(f"{file} defines no task of lm-eval's. Give it a `task` or a `group`.")


def find(given: str) -> tuple[Any, str]:
    """Return a TaskManager that can load what the user gave, and its name there."""
    if file := file_in(given):
        entry = _entry_of_file(file)
        if entry.kind.name == "GROUP":
            return _with_members(entry.name, entry), entry.name
        manager = _manager_of([])
        manager.task_index[entry.name] = entry
        return manager, entry.name
    name = given.removeprefix(PREFIX)
    manager = _with_members(name) if name else None
    if manager is None or name not in manager.task_index:
        raise InputError(
            f"lm-eval has no task, group or tag called {name!r}. `lm-eval ls tasks` lists them. "
            f"For a task of your own, give its file: {PREFIX}FILE.yaml."
        )
    return manager, name
