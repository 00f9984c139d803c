"""Print the command reference. `make docs` writes it to docs/commands.md."""

import inspect

from typer.main import get_command

from zseval.cli.app import app

INTRODUCTION = """\
# Commands

Generated from the code by `make docs`. `zseval COMMAND --help` has more, with an example.

Results go to stdout; progress and warnings go to stderr. The exit code is 2 for bad usage or input,
3 for a check that did not pass, 130 for an interrupt and 1 for any other failure. `ZSEVAL_HOME`
holds the downloaded data and the cache (default: the platform's cache folder).
"""


def is_option(parameter):
    return parameter.param_type_name == "option"


def row(parameter):
    usage = parameter.metavar or ""
    if is_option(parameter):
        spellings = ", ".join(parameter.opts + parameter.secondary_opts)
        usage = f"{spellings} {usage}".strip()
    return "| `{}` | {} |".format(usage.replace("|", "\\|"), parameter.help)


def section(name, command, earlier_rows):
    """Describe a command. An option that an earlier command has explained is only named."""
    summary = inspect.cleandoc(command.help).partition("\n\n")[0]
    lines = [f"## {name}", "", summary, ""]
    repeated = [one for one in command.params if is_option(one) and row(one) in earlier_rows]
    own_rows = [row(one) for one in command.params if one not in repeated]
    if own_rows:
        lines += ["| Argument | Meaning |", "|---|---|", *own_rows, ""]
    if repeated:
        spellings = ", ".join(f"`{one.opts[0]}`" for one in repeated)
        lines += [f"As above: {spellings}.", ""]
    return "\n".join(lines)


def reference():
    root = get_command(app)
    commands = {"zseval": root}
    commands |= {f"zseval {name}": command for name, command in root.commands.items()}
    sections = [INTRODUCTION]
    earlier_rows = set()
    for name, command in commands.items():
        sections.append(section(name, command, earlier_rows))
        earlier_rows.update(map(row, command.params))
    return "\n".join(sections)


if __name__ == "__main__":
    print(reference(), end="")
