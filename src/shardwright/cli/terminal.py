"""What all commands share: exit statuses, progress, and a clean standard output."""

import contextlib
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from typing import Any

import click

from shardwright.errors import InputError
from shardwright.report.tables import printable

_QUIET_SECONDS = 5.0  # a log gets a line of progress at most this often


class Exit(IntEnum):
    NO = 1
    BAD_INPUT = 2
    UNKNOWN = 3
    INTERRUPTED = 130


json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else."
)


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            tell("error", [str(error)])
            ctx.exit(Exit.BAD_INPUT)
        except KeyboardInterrupt:
            tell("error", ["interrupted"])
            ctx.exit(Exit.INTERRUPTED)


def tell(label: str, messages: Iterable[str]) -> None:
    for message in messages:
        click.echo(f"{label}: " + "\n".join(map(printable, message.split("\n"))), err=True)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, allow_nan=False))


@contextlib.contextmanager
def working() -> Iterator[Callable[[str], None]]:
    """Shows progress on standard error, where anything that the user's model prints goes too."""
    with contextlib.redirect_stdout(sys.stderr):
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.text import Text

            with Console(stderr=True).status("Starting") as status:
                yield lambda message: status.update(Text(message))
            return
        last = time.monotonic()

        def log(message: str) -> None:
            nonlocal last
            if time.monotonic() - last >= _QUIET_SECONDS:
                click.echo(message, err=True)
                last = time.monotonic()

        yield log
