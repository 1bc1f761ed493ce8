"""The command line. Each command imports what is heavy inside its function, so that `--help` is instant."""

import errno
import importlib
import os
import signal
import sys
from typing import NoReturn

from harness.cli.app import app
from harness_datasets.support.errors import InputError
from harness_datasets.support.terminal import escape_for_terminal

COMMAND_MODULES = (
    "run",
    "results",
    "tune",
    "reproduce",
    "expand",
    "import_picks",
    "listing",
    "info",
    "queries",
    "seed_lists",
    "check",
    "doctor",
)
INTERRUPTED_EXIT_CODE = 130
DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)


def add_commands() -> None:
    for module in COMMAND_MODULES:
        importlib.import_module(f"{__name__}.{module}")


def main() -> None:
    add_commands()
    # A scheduler's SIGTERM ends a command as cleanly as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app()
    except InputError as error:
        _exit_with_error(str(error), 2)
    except OSError as error:
        if error.errno not in DISK_ERRORS:
            raise
        location = f" at {error.filename}" if error.filename else ""
        _exit_with_error(
            f"{error.strerror}{location}. What was already stored is whole. Fix the cause, and run the command again.",
            1,
        )
    except SystemExit as system_exit:
        if system_exit.code == INTERRUPTED_EXIT_CODE:
            # A thread may still be inside a long native call, which an ordinary exit would wait for or abort.
            sys.stdout.flush()
            os._exit(INTERRUPTED_EXIT_CODE)
        raise


def _exit_with_error(message: str, exit_code: int) -> NoReturn:
    print("Error:", "\n".join(map(escape_for_terminal, message.split("\n"))), file=sys.stderr)
    sys.exit(exit_code)
