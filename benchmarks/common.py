"""What every benchmark needs: the public data, a scratch folder, and one way to print."""

import argparse
import json
import logging
import os
import resource
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.table import Table

DATA = Path(os.environ.get("HIPPOFED_DATA", Path(__file__).parents[2] / "shared" / "data")).absolute()


def public_data(name: str) -> Path:
    """Return a file or folder of the public data, or end the benchmark, saying why."""
    if not (DATA / name).exists():
        print(f"Skipped: {DATA / name} is absent. Point HIPPOFED_DATA at the public data.")
        sys.exit(0)
    return DATA / name


@contextmanager
def scratch() -> Iterator[Path]:
    """Yield a temporary folder, and show progress on standard error meanwhile."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("hippofed").setLevel(logging.INFO)
    with tempfile.TemporaryDirectory(prefix="hippofed-") as folder:
        yield Path(folder)


def peak_gib(who: int = resource.RUSAGE_CHILDREN) -> float:
    """The most memory that any finished child has held or, with RUSAGE_SELF, this process."""
    return resource.getrusage(who).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def print_table(title: str, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    table = Table(*headings, box=None)
    for row in rows:
        table.add_row(*(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row))
    Console(markup=False, highlight=False, width=120).print(title, table)


def print_figures(**figures: object) -> None:
    print(json.dumps({name: round(value, 4) if isinstance(value, float) else value for name, value in figures.items()}))


def run_parts(description: str, parts: Mapping[str, Callable[[Path], dict]], usual: Sequence[str] = ()) -> None:
    """Run the parts that the command line names, or else the `usual` or all, in one folder. Print their figures."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", default=list(usual or parts), help=", ".join(parts))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="where to keep the runs, and find finished ones")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"there is no part {min(unknown)}")
    figures = {}
    with scratch() as folder:
        for name in arguments.parts:
            figures |= parts[name](arguments.keep.absolute() if arguments.keep else folder)
    print_figures(**figures)
