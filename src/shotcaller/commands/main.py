"""The `shotcaller` command."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from shotcaller.commands import COMMANDS, CONFIG_DIR
from shotcaller.errors import ShotcallerError
from shotcaller.process import import_with_gc_frozen, refuse_windows
from shotcaller.redaction import without_credentials
from shotcaller.store import with_our_settings

_QUIET_LIBRARIES = {
    "TRANSFORMERS_VERBOSITY": "error",
    "DATASETS_VERBOSITY": "error",
    "HF_HUB_VERBOSITY": "error",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command, and returns its exit code."""
    words = list(sys.argv[1:] if argv is None else argv)
    command = _top_parser().parse_args(words[:1]).command
    arguments = _command_parser(command).parse_intermixed_args(words[1:])
    arguments.owns_process = argv is None
    for name, value in _QUIET_LIBRARIES.items():
        os.environ.setdefault(name, value)
    os.environ.update(with_our_settings(os.environ))
    # Stopping on SIGTERM as on Ctrl-C lets the current run be marked as killed.
    on_terminate = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        refuse_windows()
        # Imported late: after `--help` has answered, and after the variables above are set.
        import_with_gc_frozen("shotcaller.commands.dispatch").dispatch(command, arguments)
    except (ShotcallerError, OSError) as error:
        message = without_credentials(" ".join(str(error).splitlines()))
        console = import_with_gc_frozen("shotcaller.console")
        console.err.print(f"error: {message}", soft_wrap=True)
        return 1
    except KeyboardInterrupt:
        advice = " Unless tracking.reuse=false, the same command continues from here."
        print(f"Interrupted.{advice if command in ('train', 'select') else ''}", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, on_terminate)
    return 0


def _top_parser() -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:9} {command.summary}" for name, command in COMMANDS.items())
    parser = argparse.ArgumentParser(
        prog="shotcaller",
        usage="shotcaller COMMAND [FILE] [key=value ...]",
        description=f"Find the best few-shot learner in few runs.\n\ncommands:\n{listing}",
        epilog="`shotcaller COMMAND --help` gives examples.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help=argparse.SUPPRESS)
    parser.add_argument("--version", action="version", version=version("shotcaller"))
    return parser


def _command_parser(name: str) -> argparse.ArgumentParser:
    command = COMMANDS[name]
    examples = "\n".join(f"  shotcaller {name} {example}".rstrip() for example in command.examples)
    parser = argparse.ArgumentParser(
        prog=f"shotcaller {name}",
        description=command.summary,
        epilog=f"examples:\n{examples}\n\nThe files in {CONFIG_DIR} explain every key.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="key=value",
        help="Hydra overrides, and perhaps a data file; out=DIR writes JSON",
    )
    if command.sweeps:
        parser.add_argument("-m", "--multirun", action="store_true", help="sweep over key=a,b,c")
    parser.add_argument(
        "--config-dir", type=Path, metavar="DIR", help="your own groups and presets"
    )
    parser.add_argument("--show-config", action="store_true", help="print every setting and stop")
    return parser
