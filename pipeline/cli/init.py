"""`pipeline init`: a pipeline.toml and a noxfile for an existing project."""

import argparse
import json
from pathlib import Path

import jinja2

from pipeline.adoption import survey
from pipeline.errors import ConfigError
from pipeline.locations import DATA
from pipeline.project import CONFIG

_NOXFILE = "import pipeline\n\npipeline.register()\n"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="default: the current one")


def run(arguments: argparse.Namespace) -> int:
    root = arguments.folder.resolve()
    if (root / CONFIG).exists():
        raise ConfigError(f"{root / CONFIG} exists, and `pipeline init` overwrites nothing")
    found = survey(root)
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(DATA / "templates"), trim_blocks=True)
    environment.filters["toml"] = lambda value: json.dumps(value, ensure_ascii=False)
    text = environment.get_template("pipeline.toml.j2").render(found=found)
    (root / CONFIG).write_text(f"{text}\n", encoding="utf-8")
    print(f"Wrote {CONFIG}" + (", with no test step: no tests were found" if found.tests is None else ""))
    if (root / "noxfile.py").exists():
        print(f"noxfile.py is left as it is. Add these lines to it:\n\n{_NOXFILE}")
    else:
        (root / "noxfile.py").write_text(_NOXFILE)
        print("Wrote noxfile.py")
    print("Next: nox -s ci-cpu")
    return 0
