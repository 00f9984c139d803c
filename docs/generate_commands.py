"""Print the command reference. `make docs` writes it to docs/commands.md."""

import inspect

from typer.main import get_command

from zseval.cli.app import app

INTRODUCTION = """\
# Commands

Generated from the code by `make docs`.

Results go to stdout; progress and warnings go to stderr. The exit code is 2 for bad usage or input,
130 for an interrupt and 1 for any other failure. `ZSEVAL_HOME` holds the downloaded data and the
cache (default: the platform's cache folder).
"""


def row(parameter):
    usage = parameter.metavar or ""
    if parameter.param_type_name == "option":
        spellings = ", ".join(parameter.opts + parameter.secondary_opts)
        usage = f"{spellings} {usage}".strip()
    return "| `{}` | {} |".format(usage.replace("|", "\\|"), parameter.help)


def section(name, command):
    text, _, example = inspect.cleandoc(command.help).partition("Example: ")
    lines = [f"## {name}", "", text.strip(), "", "```console", f"$ {example}", "```", ""]
    if command.params:
        lines += ["| Argument | Meaning |", "|---|---|", *map(row, command.params), ""]
    return "\n".join(lines)


def reference():
    root = get_command(app)
    commands = [section(f"zseval {name}", command) for name, command in root.commands.items()]
    return "\n".join([INTRODUCTION, section("zseval", root), *commands])


if __name__ == "__main__":
    print(reference(), end="")
