"""The exit statuses that every command shares."""

import click

ANSWER_IS_NO = 1


class BadInput(click.ClickException):
    """Ends a command with status 2: its input or its flags are wrong."""

    exit_code = 2


class Unreachable(click.ClickException):
    """Ends a command with status 3: a service cannot be reached."""

    exit_code = 3
