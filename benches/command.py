"""The command line that the benchmarks share, and how they fail."""

import argparse
import os
import sys
from pathlib import Path


def check(is_true: bool, fault: str) -> None:
    if not is_true:
        sys.exit(f"error: {fault}")


def begin(description: str | None, threads: str = "Viewmill's dataflow threads") -> argparse.Namespace:
    """Reads the arguments, and clears the variables that would set up a server or a client."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("binary", type=Path, help="the viewmill binary, built with --release")
    parser.add_argument("--workers", type=int, help=f"{threads} (default: the cores)")
    parser.add_argument("--quick", action="store_true", help="a small run, which only shows that the benchmark works")
    arguments = parser.parse_args()
    check(os.access(arguments.binary, os.X_OK), f"{arguments.binary} is not a program")
    for name in [name for name in os.environ if name.startswith(("VIEWMILL_", "PG"))]:
        del os.environ[name]
    # Or a server's log would have a line for each definition, in the midst of the table.
    os.environ["VIEWMILL_LOG_LEVEL"] = "warn"
    return arguments
