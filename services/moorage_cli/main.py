"""Finds commands. A command's module is imported only when it is run, so that starts are quick."""

import atexit
import gc
from importlib import import_module
from importlib.util import find_spec
from keyword import iskeyword

import click

# Command NAME is the function NAME of the module commands/NAME.py.
_COMMANDS = "moorage_cli.commands"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        import pkgutil

        modules = pkgutil.iter_modules(import_module(_COMMANDS).__path__)
        return sorted(module.name.rstrip("_").replace("_", "-") for module in modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        name = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name.replace("-", "_")
        if not name.isidentifier() or name[0] == "_" or not find_spec(f"{_COMMANDS}.{name}"):
            return None
        command: click.Command = getattr(import_module(f"{_COMMANDS}.{name}"), name)
        return command


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="moorage")
def main() -> None:
    """A topology-aware, event-sourced resource allocator for Kubernetes.

    Every flag is also a variable: --cell is MOORAGE_CELL. Exit status: 0 done, 1 the answer is
    no, 2 bad input or usage, 3 a service cannot be reached.
    """
    atexit.register(gc.freeze)  # or Python walks every object once more as it exits
