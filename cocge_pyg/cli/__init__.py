"""The ``cocge`` command. Subcommands import torch only when they run, so that ``--help`` is quick."""

import argparse
import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from cocge_pyg import __version__
from cocge_pyg.cli import (
    audit,
    caption,
    compare,
    demo,
    evaluate,
    export,
    feasibility,
    inspect,
    predict,
    report,
    retrieve,
    score,
    suggest,
    train,
    zero_shot,
)
from cocge_pyg.cli.output import log_handler, one_line, prepare_streams, show_error
from cocge_pyg.errors import CocgeError, reason
from cocge_pyg.utils.plugins import import_plugin

_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_COMMANDS = (
    demo,
    inspect,
    audit,
    train,
    evaluate,
    compare,
    predict,
    suggest,
    retrieve,
    feasibility,
    report,
    export,
    score,
    zero_shot,
    caption,
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {one_line(message)}. See {self.prog} --help.\n")


__all__ = ["main"]


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="cocge", description="Recognise state-object compositions, seen in training or not.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2].replace("_", "-")
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the ``cocge`` command with these ``arguments``, by default the program's, and return its exit status."""
    if arguments is None:
        # The libraries make a million objects that stay. Looking through them for garbage takes a third of a short job.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    prepare_streams()
    args = _parser().parse_args(arguments)
    logger, handler = logging.getLogger("cocge_pyg"), log_handler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        for source in getattr(args, "imports", ()):
            import_plugin(source)
        args.command(args)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader, such as head, has had enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except CocgeError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(
            f"{error.filename or 'A file'}: {error.strerror or reason(error)}. Check the path and its permissions."
        )
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(s in str(error) for s in ("out of memory", "allocate memory")):
            raise
        if "resume" not in args:
            return _fail("Out of memory. Close other programs, or choose another --device.")
        settings = "batch_size, grid or width" if args.command is caption.run else "batch_size or memory_budget_mib"
        return _fail(f"Out of memory. Lower {settings} with --set.")
    except KeyboardInterrupt:
        return _fail("Interrupted. A training run goes on with --resume.", status=130)
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
    return 0


def _fail(message: str, status: int = 1) -> int:
    show_error(message)
    return status
