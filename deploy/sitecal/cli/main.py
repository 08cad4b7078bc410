"""The command's entry point, and how it ends."""

import atexit
import gc
import logging
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from sitecal.cli import backbone, calibrate, embed, study, validate
from sitecal.cli.console import WarningLines, err, say
from sitecal.cli.coordinator import enrolment as coordinator_enrolment
from sitecal.cli.coordinator import studies
from sitecal.cli.site import check, daemon, daily
from sitecal.cli.site import enrolment as site_enrolment
from sitecal.cli.users import user_commands
from sitecal_shared.errors import SitecalError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(study.demo)
app.command()(study.simulate)
app.command()(validate.validate)
app.command()(validate.presets)
app.command()(calibrate.calibrate)
app.command()(calibrate.plan)
app.command()(embed.embed)
app.command()(embed.encoders)
app.add_typer(backbone.app, name="backbone")


def _add_group(name: str, about: str, *parts: typer.Typer) -> None:
    group = typer.Typer(help=about, no_args_is_help=True)
    for part in parts:
        group.add_typer(part)
    group.add_typer(user_commands(name), name="user")
    app.add_typer(group, name=name)


_add_group("site", "A hospital's commands.", site_enrolment.app, check.app, daemon.app, daily.app)
_add_group(
    "coordinator", "Enrol hospitals and run studies.", coordinator_enrolment.app, studies.app
)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"sitecal {version('sitecal')}")
        raise typer.Exit


@app.callback()
def _sitecal(
    _: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=_print_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Train one pathology model across hospitals, with a guarantee for each.

    Research software, not a medical device.
    """


_WARNINGS = WarningLines(logging.WARNING)  # one, however often a process calls `main`


def main() -> None:
    logging.getLogger().addHandler(_WARNINGS)
    # Collecting every library's objects, as they load and at exit, is a quarter of a short command.
    gc.set_threshold(10_000)
    atexit.register(gc.freeze)
    # A scheduler's request to stop, or a closed terminal, tidies up as Ctrl-C does.
    for ending in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(ending) is signal.SIG_DFL:  # and not ignored, as under nohup
            signal.signal(ending, signal.default_int_handler)
    try:
        app(prog_name="sitecal")
    except SitecalError as error:
        _fail(str(error))
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        _fail(f"{error.strerror or error}{place}. Check the path, its permissions and free space.")


def _fail(message: str) -> None:
    err.print(f"Error: {message}", style="red", soft_wrap=True)
    sys.exit(2)
