"""`pipeline cells`: list the cells of each matrix, with their values."""

import argparse

from pipeline.model.config.matrix import Cell, selectable
from pipeline.model.flags import add_project_flag, add_select_flag
from pipeline.planning.choosing import select
from pipeline.planning.loading import find


def configure(parser: argparse.ArgumentParser) -> None:
    add_project_flag(parser)
    add_select_flag(parser)


def run(arguments: argparse.Namespace) -> int:
    config = find(arguments.config).config
    chosen = select(config, arguments.select or [])
    for name in chosen:
        target = config.targets[name]
        values = (
            [f"{axis}={selectable(name, target)[axis]}" for axis in target.values] if isinstance(target, Cell) else []
        )
        print(f"{name:{max(map(len, chosen))}}  {' '.join(values)}".rstrip())
    return 0
