"""Flags. Each is also a `MOORAGE_*` variable."""

from collections.abc import Callable
from typing import Any, TypeVar

import click
from click.core import ParameterSource

F = TypeVar("F", bound=Callable[..., Any])


def option(*names: str, **settings: Any) -> Callable[[F], F]:
    """Return a `click.option` that also reads a variable named after its long flag."""
    flag = next(name for name in names if name.startswith("--")).partition("/")[0]
    variable = "MOORAGE_" + flag[2:].upper().replace("-", "_")
    shown: dict[str, Any] = {"show_envvar": True, "show_default": True}
    return click.option(*names, envvar=variable, **(shown | settings))


def is_typed(parameter: str) -> bool:
    """Tell whether a flag of the running command was on its command line, and not in a variable."""
    source = click.get_current_context().get_parameter_source(parameter)
    return source is ParameterSource.COMMANDLINE
