"""The exit statuses that every command shares."""

import click

ANSWER_IS_NO = 1


class BadInput(click.ClickException):
    exit_code = 2


class Unreachable(click.ClickException):
    exit_code = 3
