"""What CMake's FetchContent and Meson's wraps would download, as pinned sources and downloads."""

import hashlib
import io
import os
import re
import shlex
import tarfile
import zipfile
from dataclasses import dataclass, field

from pipeline.common.errors import ConfigError, MachineError
from pipeline.common.http import get, translating_errors
from pipeline.common.masking import mask_urls
from pipeline.common.progress import Progress
from pipeline.scaffold.cmake import Command
from pipeline.scaffold.files import Files, table
from pipeline.scaffold.notes import Notes


@dataclass
class Fetches:
    tables: dict[str, dict[str, str | bool]] = field(default_factory=dict)
    """By their names in pipeline.toml, such as `sources.fmt`."""
    defines: dict[str, str] = field(default_factory=dict)
    """CMake's variables, as templates."""
    prepare: list[str] = field(default_factory=list)


def read_fetches(files: Files, cmake: list[Command], folder: str, notes: Notes) -> Fetches:
    """`folder` is the package's, within the project."""
    found = Fetches()
    for command in cmake:
        keys, name = dict(zip(command.words, command.words[1:], strict=False)), _name(command.words[0])
        url = keys.get("GIT_REPOSITORY") or keys.get("URL") or keys.get("DOWNLOAD", "")
        variable = f"FETCHCONTENT_SOURCE_DIR_{command.words[0].upper()}"
        if not re.match(r"\w+://|\w+@|\$\{", url) or variable in found.defines:
            continue
        if command.name != "fetchcontent_declare" or "PATCH_COMMAND" in keys:
            notes.add(command.path, url, "a step has no network. If the build downloads this, give it `network = true`")
            continue
        try:
            if "GIT_REPOSITORY" in keys:
                found.tables[f"sources.{name}"] = _source(files, url, keys.get("GIT_TAG", "HEAD"))
                found.defines[variable] = f"{{{{ sources.{name} }}}}"
            else:
                found.tables[f"downloads.{name}"], top = _archive(url, keys.get("URL_HASH", ""))
                found.defines[variable] = f"{{{{ downloads.{name} }}}}/{top}"
        except (ConfigError, MachineError, ValueError, tarfile.TarError, zipfile.BadZipFile) as error:
            entry = f"[{'sources' if 'GIT_REPOSITORY' in keys else 'downloads'}.{name}]"
            advice = f"If FetchContent needs it, add {entry} with this `url`, and set CMake's {variable} to its folder"
            notes.add(command.path, url, f"cannot pin it ({mask_urls(str(error))[:100]}). {advice}")
    for path in (path for path in files.named(".wrap") if re.fullmatch(r"subprojects/[^/]+", path)):
        ini, stem = files.ini(path), path.removeprefix("subprojects/").removesuffix(".wrap")
        wrap, name = table(ini, "wrap-git") or table(ini, "wrap-file"), _name(stem)
        if files.has(f"subprojects/{wrap.get('directory', stem)}/meson.build"):
            continue
        try:
            parts = {f"sources.{name}": wrap.get("directory", stem)} if "url" in wrap else {}
            found.tables |= {key: _source(files, wrap["url"], wrap.get("revision", "HEAD")) for key in parts}
            for part in (part for part in ("source", "patch") if f"{part}_url" in wrap):
                key, sha256, file = f"downloads.{name}_{part}", wrap[f"{part}_hash"], wrap[f"{part}_filename"]
                found.tables[key], parts[key] = {"url": _public(wrap[f"{part}_url"]), "sha256": sha256}, file
        except (MachineError, KeyError, ValueError) as error:
            advice = "If the build needs it, run `meson subprojects download`, or give the step `network = true`"
            notes.add(path, wrap.get("url", stem), f"cannot pin it ({mask_urls(str(error))[:100]}). {advice}")
        cache = os.path.join(folder, "subprojects/packagecache")  # Meson looks there first, and applies the patches.
        for key, file in parts.items():
            variable, link = key.replace("s.", "_", 1).upper(), shlex.quote(f"{cache}/{file}")
            if key in found.tables:
                found.prepare.append(f'mkdir -p {shlex.quote(cache)} && cp -RT "$PIPELINE_{variable}" {link}')
    return found


def _name(text: str) -> str:
    return re.sub(r"^(?![a-z])", "lib", re.sub(r"[^a-z0-9]", "_", text.lower()))


def _public(url: str) -> str:
    if "${" in url or mask_urls(url) != url:
        raise ValueError("its address has a variable or credentials")
    return url


def _source(files: Files, url: str, ref: str) -> dict[str, str | bool]:
    if not re.fullmatch(r"[0-9a-f]{7,40}", ref):
        from pipeline.sources.host_git import HostGit

        ref, env = "HEAD" if ref == "head" else ref.removeprefix("origin/"), {"GIT_PROTOCOL_FROM_USER": "0"}
        listing = str(HostGit(files.root, env, Progress()).ls_remote("--", _public(url), ref, f"{ref}^{{}}"))
        commits = {name: commit for commit, name in map(str.split, listing.splitlines())}
        names = [
            name for name in (f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}", ref) if name in commits
        ]
        if not names:
            raise ValueError(f"it has no branch or tag {ref}")
        ref = commits[names[0]]
    return {"url": _public(url), "ref": ref}


def _archive(url: str, declared: str) -> tuple[dict[str, str | bool], str]:
    """Also gives the archive's only top folder, which CMake would strip."""
    with translating_errors("cannot download it"):
        (answer := get(_public(url))).raise_for_status()
    algorithm, _, digest = declared.lower().partition("=")
    if digest and hashlib.new(algorithm, answer.content).hexdigest() != digest:
        raise ValueError("the file does not match URL_HASH")
    is_zip, file = answer.content.startswith(b"PK"), io.BytesIO(answer.content)
    with zipfile.ZipFile(file) if is_zip else tarfile.open(fileobj=file) as archive:
        names = archive.namelist() if isinstance(archive, zipfile.ZipFile) else archive.getnames()
    top = os.path.commonpath(names).partition("/")[0] if any("/" in name for name in names) else ""
    return {"url": url, "sha256": hashlib.sha256(answer.content).hexdigest(), "unpack": True}, top
