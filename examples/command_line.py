"""The options and the error handling that the examples share."""

import argparse
import sys
from collections.abc import Callable

import accel_sdk as accel


def run(main: Callable[..., None], **arguments: object) -> None:
    """Calls `main`. A bad device or file gives a message and status 2, with no traceback."""
    try:
        main(**arguments)
    except (accel.Error, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)


def training_parser(description: str | None, epochs: int, data: str) -> argparse.ArgumentParser:
    """The options of every training script. `epochs` and `data` are their defaults."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", metavar="SPEC", help="where to run: see `accel devices`")
    parser.add_argument("--epochs", metavar="N", type=int, default=epochs, help="passes over data")
    parser.add_argument("--data", metavar="DIR", default=data, help="Fashion-MNIST's folder")
    return parser


def run_training(main: Callable[..., None], parser: argparse.ArgumentParser, output: str) -> None:
    """Runs a script that plots its epochs, by default to `output`, and so needs at least one."""
    parser.add_argument("--output", default=output, help="the picture to write")
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error("--epochs must be at least 1")
    run(main, **vars(arguments))
