"""The long form of the test of planted files: does any sequence of commands lose a user's file?"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from contextlib import nullcontext

import pytest

from benchmarks.harness import verdict
from tests.support.planted_files import COMMANDS, WITHOUT_FIX, sequences, use_the_host

SEQUENCES_PER_SEED = 50


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sequences", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1, help=f"the first one. Each makes {SEQUENCES_PER_SEED} sequences")
    parser.add_argument("--without", choices=sorted(WITHOUT_FIX), help="take a fix out")
    arguments = parser.parse_args()
    os.environ["PIPELINE_REMOTE_CACHE"] = "off"
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # So that `pipeline shell` ends at once.
    use_the_host(pytest.MonkeyPatch())
    exits, planted, lost = Counter[tuple[str, int]](), 0, 0
    for seed, start in enumerate(range(0, arguments.sequences, SEQUENCES_PER_SEED), arguments.seed):
        without = WITHOUT_FIX[arguments.without]() if arguments.without else nullcontext()
        with tempfile.TemporaryDirectory() as folder, without:
            world = sequences(folder, seed, min(SEQUENCES_PER_SEED, arguments.sequences - start))
        exits, planted, lost = exits + world.exits, planted + len(world.planted), lost + len(world.losses)
        print(f"seed {seed}: {len(world.planted)} files found again", *world.losses, sep="\n", flush=True)
    for name in COMMANDS:
        print(f"{name:24}", *(f"{n} exit {code}," for (each, code), n in sorted(exits.items()) if each == name))
    figures = f"{arguments.sequences} sequences, {exits.total()} commands, {planted + lost} files"
    verdict("planted files that were lost", figures, lost, at_most=0)
    sys.exit(bool(lost))


if __name__ == "__main__":
    main()
