"""`pipeline init`: a pipeline.toml and a noxfile for an existing project."""

import argparse
import shlex
from pathlib import Path

from packaging.version import InvalidVersion, Version

from pipeline.common.errors import ConfigError
from pipeline.common.locations import CONFIG

_NOXFILE = "import pipeline\n\npipeline.register()\n"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), help="default: the current one")
    parser.add_argument(
        "--torch",
        metavar="VERSION",
        type=_version,
        help="the PyTorch to build against. Default: the installed one, else the newest that the project allows",
    )


def _version(text: str) -> Version:
    try:
        return Version(text)
    except InvalidVersion:
        raise argparse.ArgumentTypeError(f"{text!r} is not a version such as 2.11.0") from None


def run(arguments: argparse.Namespace) -> int:
    from pipeline.scaffold.draft import draft
    from pipeline.scaffold.writing import render
    from pipeline.storage.ownership import write_file

    root = arguments.folder.resolve()
    if not root.is_dir():
        raise ConfigError(f"{root} is not a folder")
    if (root / CONFIG).exists():
        raise ConfigError(f"{root / CONFIG} exists, and `pipeline init` overwrites nothing")
    found = draft(root, arguments.torch)
    write_file(root / CONFIG, render(vars(found)).encode(errors="replace"))
    print(f"Wrote {CONFIG}" + (", with no test step: no tests were found" if found.test is None else ""))
    if (root / "noxfile.py").exists():
        print(f"noxfile.py is left as it is. Add these lines to it:\n\n{_NOXFILE}")
    else:
        write_file(root / "noxfile.py", _NOXFILE.encode())
        print("Wrote noxfile.py")
    if torch := found.torch:
        toolkit = f" It was built for CUDA {torch.toolkit}." if found.cuda else ""
        print(f"Pinned torch {torch.version}, {torch.chosen_because}.{toolkit}")
        if torch.cpu_gets_cuda:
            print("No CPU build of it was found, so the cpu target will download the CUDA build, which is several GB.")
    if not found.cpu:
        print(f"There is no cpu target, because the build needs {'CUDA' if found.cuda else 'HIP'}.")
    for switch in found.switches:
        print(f"Set {switch.name}={switch.value} for {switch.purpose}.")
    for name, entry in found.fetches.tables.items():
        print(f"Pinned {entry['url']} as [{name}], because a step has no network.")
    if found.notes:
        print("Seen in the project, and not translated:", *(f"  {note}" for note in found.notes), sep="\n")
    nox = "nox" if root == Path.cwd() else shlex.join(["nox", "-f", str(arguments.folder / "noxfile.py")])
    sessions = {f"{nox} -s ci-cpu": found.cpu, f"{nox} -s build-cuda": found.cuda, f"{nox} -s build-rocm": found.rocm}
    print("Next:", ", or ".join(command for command, exists in sessions.items() if exists))
    return 0
