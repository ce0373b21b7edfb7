"""Repairs an unpacked wheel with auditwheel, after working out what to leave out and what its run paths should be."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.agent.from_image import with_requirements
    from pipeline.agent.pins import canonical

    from . import wheel_archive, wheel_licenses
else:
    import wheel_archive
    import wheel_licenses
    from nox_pipeline_core.from_image import with_requirements
    from nox_pipeline_core.pins import canonical

_TOOLS = Path(os.environ.get("PIPELINE_REPAIR_TOOLS") or Path(sys.executable).parent)
"""Where auditwheel and patchelf are. With --runtime host, there is no image to name that."""
_PATH = os.pathsep.join([str(_TOOLS), os.environ["PATH"]])
_ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})(/|$)")
_LIBRARY = re.compile(r"\.so(\.\d+)*$")
_OF_TORCH = re.compile(r"lib(torch|c10)(_\w+)?\.so")


def binaries_in(folder: Path) -> list[Path]:
    """This machine's libraries and programs: not object files, and not the code for a GPU, which is ELF too."""
    # In a cross build, sys.executable is a script that calls QEMU, which then answers for /proc/self/exe.
    ours = _header(Path("/proc/self/exe" if sys.platform == "linux" else sys.executable))
    headers = {path: _header(path) for path in wheel_archive.files_in(folder)}
    like_ours = {path: h for path, h in headers.items() if (h[:6], h[18:]) == (b"\x7fELF" + ours[4:6], ours[18:])}
    return [path for path, header in like_ours.items() if int.from_bytes(header[16:18], sys.byteorder) in (2, 3)]


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(20)


def repair(
    folder: Path, name: str, tag: str, drivers: list[str], needed_steps: list[Path], sources: dict[str, list[str]]
) -> tuple[Path, str]:
    """Returns the repaired wheel's folder and file name. `sources` are those of the libraries that were compiled."""
    _merge_platlib(folder)
    if not (binaries := binaries_in(folder)):
        return folder, _retag(folder, name, tag)
    needs = {binary: _patchelf("--print-needed", binary).split() for binary in binaries}
    supplied = _libraries_of_dependencies(folder, {library for names in needs.values() for library in names})
    inside = {binary.name: binary.parent.relative_to(folder) for binary in binaries}
    supplied = {library: place for library, place in supplied.items() if library not in inside}
    if "libgomp.so.1" not in inside:
        _share_openmp_with_torch(needs, supplied)
    build_folders = []
    for binary, names in needs.items():
        build_folders += _set_run_path(folder, binary, names, {**supplied, **inside})
    if left_out := sorted({library for names in needs.values() for library in names} & supplied.keys()):
        print("left to the wheel's dependencies:", *left_out)
    wheel_archive.pack(folder, wheel := folder.with_name(name), compress=False)
    search_path = _search_path(build_folders, needed_steps)
    repaired = _auditwheel(wheel, tag, [*drivers, *supplied], search_path)
    wheel_archive.unpack(repaired, result := folder.with_name("repaired"))
    if bundled := [path for path in binaries_in(result) if path.name not in inside]:
        print("bundled:", *(path.name for path in bundled))
        originals = {*wheel_licenses.loaded_by(binaries, search_path)}
        wheel_licenses.add(bundled, originals, sources, wheel_archive.dist_info(result))
    return result, repaired.name


def _merge_platlib(folder: Path) -> None:
    """Run paths are relative, so each file must lie where it will be installed."""
    for platlib in list(folder.glob("*.data/platlib")):
        shutil.copytree(platlib, folder, dirs_exist_ok=True)
        shutil.rmtree(platlib)
        _edit_wheel_file(folder, "(?im)^(Root-Is-Purelib:) *true", r"\1 false")


def _retag(folder: Path, name: str, tag: str) -> str:
    """auditwheel refuses a wheel with no binaries. One for `any` platform stays so."""
    _edit_wheel_file(folder, r"(?im)^(Tag:.*-)linux_\w+", rf"\g<1>{tag}")
    return re.sub(r"-linux_\w+\.whl$", f"-{tag}.whl", name)


def _edit_wheel_file(folder: Path, pattern: str, replacement: str) -> None:
    file = wheel_archive.dist_info(folder) / "WHEEL"
    file.write_text(re.sub(pattern, replacement, file.read_text("utf-8")), "utf-8")


def _libraries_of_dependencies(folder: Path, needed: set[str]) -> dict[str, Path]:
    """The libraries that installing the wheel brings along, each with its folder in site-packages."""
    own = metadata.PathDistribution(wheel_archive.dist_info(folder))
    installed = {canonical(found.metadata["Name"] or ""): found for found in reversed(list(metadata.distributions()))}
    name = canonical(own.metadata["Name"])
    names = with_requirements([(name, "")], {**installed, name: own}) - {name}
    if name != "torch" and "torch" not in names and any(map(_OF_TORCH.fullmatch, needed)):
        # Many extensions leave the choice of torch to the user, and a second copy of it never works.
        names |= with_requirements([("torch", "")], installed)
    files = (file for each in sorted(names) for file in installed[each].files or ())
    return {file.name: Path(file.parent) for file in files if _LIBRARY.search(file.name) and "stubs" not in file.parts}


def _share_openmp_with_torch(needs: dict[Path, list[str]], supplied: dict[str, Path]) -> None:
    """Some releases of torch have libgomp under a name of their own. A wheel that links to torch can use that name."""
    renamed = [name for name, place in supplied.items() if name.startswith("libgomp-") and place.match("torch/lib")]
    links_to_torch = any(_OF_TORCH.fullmatch(name) for names in needs.values() for name in names)
    for binary, names in needs.items():
        if renamed and links_to_torch and "libgomp.so.1" in names and "libgomp.so.1" not in supplied:
            subprocess.check_call(
                ["patchelf", "--replace-needed", "libgomp.so.1", renamed[0], binary], env={"PATH": _PATH}
            )
            names[names.index("libgomp.so.1")] = renamed[0]


def _set_run_path(folder: Path, binary: Path, needed: list[str], places: dict[str, Path]) -> list[str]:
    """Keeps the relative entries, and adds one for each of `places` that it needs. Returns the entries that went."""
    printed = _patchelf("--print-rpath", binary).strip()
    old, here = printed.split(":") if printed else [], binary.parent.relative_to(folder)
    new = [entry for entry in old if _ORIGIN.match(entry)]
    reached = {os.path.normpath(here / _ORIGIN.sub("", entry)) for entry in new}
    if not (here.parts and here.parts[0].endswith(".data")):  # Where those files are installed is not known.
        for library in needed:
            is_reached = any((folder / each / library).exists() for each in reached)
            if library in places and not is_reached and str(places[library]) not in reached:
                reached.add(str(places[library]))
                new.append(str("$ORIGIN" / Path(os.path.relpath(folder / places[library], binary.parent))))
    if new != old:
        change = ["--force-rpath", "--set-rpath", ":".join(new)] if new else ["--remove-rpath"]
        subprocess.check_call(["patchelf", *change, binary], env={"PATH": _PATH})
    return [entry for entry in old if entry.startswith("/")]


def _patchelf(question: str, binary: Path) -> str:
    """Nothing for a static program, which patchelf refuses."""
    return subprocess.run(["patchelf", question, binary], env={"PATH": _PATH}, capture_output=True, text=True).stdout


def _search_path(build_folders: list[str], needed_steps: list[Path]) -> list[str]:
    """Where to look for a library to bundle, before the system's folders: wherever the linker may have found it."""
    listing = subprocess.check_output(["cc", "-print-search-dirs"], text=True, env={**os.environ, "LC_ALL": "C"})
    folders = [
        *build_folders,
        *os.environ.get("LD_LIBRARY_PATH", "").split(":"),
        *(str(step / below) for step in needed_steps for below in ("lib", "lib64", "")),
        *(f"{os.environ[home]}/lib64" for home in ["CUDA_HOME"] if home in os.environ),
        *listing.partition("libraries: =")[2].strip().split(":"),
    ]
    existing = dict.fromkeys(Path(each).resolve() for each in folders if each and os.path.isdir(each))
    # auditwheel itself runs with this path, and so must not get another C library.
    return [str(each) for each in existing if each.name != "stubs" and not (each / "libc.so.6").exists()]


def _auditwheel(wheel: Path, tag: str, excluded: list[str], search_path: list[str]) -> Path:
    out = wheel.with_name("auditwheel")
    command = [
        str(_TOOLS / "python"),
        "-m",
        "auditwheel",
        "repair",
        f"--plat={tag}",
        "--only-plat",
        f"--wheel-dir={out}",
    ]
    env = {"PATH": _PATH, "LD_LIBRARY_PATH": ":".join(search_path), "AUDITWHEEL_ZIP_COMPRESSION_LEVEL": "0"}
    command += [*(f"--exclude={library}" for library in excluded), str(wheel)]
    done = subprocess.run(command, env={**os.environ, **env}, capture_output=True, text=True)
    if done.returncode:
        said = done.stderr.strip().rpartition("\n")[2].rpartition("rror: ")[2].rstrip(".")
        print(*(line for line in done.stderr.splitlines() if line.startswith(("INFO", "WARNING"))), sep="\n")
        sys.exit(f"error: auditwheel cannot repair {wheel.name}: {said.replace(str(wheel), 'it')}. {_advice(said)}")
    (repaired,) = out.glob("*.whl")
    return repaired


def _advice(error: str) -> str:
    if "too-recent" in error:  # The host has seen that the wheel's own files are not at fault.
        return "The cause is a library that it must bundle. Build that one in an earlier step."
    if "could not be located" in error:
        return "Put its folder in LD_LIBRARY_PATH under the step's `env`, or depend on a package that has it."
    return ""
