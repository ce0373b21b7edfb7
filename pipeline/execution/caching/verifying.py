"""--verify-cache: how a step's clean result differs from its cached one."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping

from pipeline.model.inputs import StepInputs
from pipeline.model.trees import Entry, Tree
from pipeline.storage.results import Result
from pipeline.storage.store import Store

_BUILD_LOG = re.compile(r"(^|/)(\.ninja_(log|deps)|CMakeFiles/CMake(Output\.log|Error\.log|ConfigureLog\.yaml))$")
"""What Ninja and CMake note about a build in its folder. It holds times and random names, and no program uses it."""


def differences(cached: Result, clean: Result, inputs: StepInputs, store: Store) -> list[str]:
    """Test reports hold times, so a test step is compared by its verdicts and not by its files."""
    found = list(_compare(_verdicts(cached), _verdicts(clean)))
    if clean.findings.tests is None:
        found += _compare_files(cached.files, clean.files, store)
    kept = tuple(f"{folder}/" for folder in inputs.kept)
    before, now = (_source_files(result, kept) for result in (cached, clean))
    return [*found, *_compare_files(before, now, store), *_compare(_deletions(cached, kept), _deletions(clean, kept))]


def _compare(cached: Mapping[str, object], clean: Mapping[str, object]) -> Iterator[str]:
    for name in sorted({*cached, *clean}):
        if name not in clean:
            yield f"{name} is only in the cached result"
        elif name not in cached:
            yield f"{name} is only in the clean result"
        elif cached[name] != clean[name]:
            yield f"{name} differs"


def _compare_files(cached: Tree, clean: Tree, store: Store) -> Iterator[str]:
    changed = {path for path in {*cached, *clean} if cached.get(path) != clean.get(path)}
    changed -= {path for path in changed if _BUILD_LOG.search(path)}
    before, now = (
        {name: item for path in changed & tree.keys() for name, item in _contents(path, tree[path], store).items()}
        for tree in (cached, clean)
    )
    return _compare(before, now)


def _contents(path: str, entry: Entry, store: Store) -> dict[str, object]:
    """A wheel counts by its members, since it also records when they were written."""
    if not (entry.is_file and path.endswith(".whl")):
        return {path: entry}
    contents: dict[str, object] = {path: entry.kind}
    try:
        with zipfile.ZipFile(store.path(entry.value)) as wheel:
            for member in wheel.infolist():
                with wheel.open(member) as file:
                    digest = hashlib.file_digest(file, "sha256").digest()  # type: ignore[call-overload]
                contents[f"{member.filename} in {path}"] = member.external_attr, digest
    except (zipfile.BadZipFile, zlib.error):
        return {path: entry}
    return contents


def _verdicts(result: Result) -> dict[str, str]:
    tests = result.findings.tests.tests if result.findings.tests else []
    verdicts = {f"test {test.id}": "passed" if test.verdict == "flaky" else test.verdict for test in tests}
    return {**verdicts, **{f"check {check.name}": check.status for check in result.findings.checks}}


def _source_files(result: Result, kept: tuple[str, ...]) -> Tree:
    """Without the build tools' own folders and Python's bytecode, both of which hold times."""
    files = {f"sources/{name}/{path}": e for name, tree in result.generated.items() for path, e in tree.items()}
    return {path: e for path, e in files.items() if not f"{path}/".startswith(kept) and "/__pycache__/" not in path}


def _deletions(result: Result, kept: tuple[str, ...]) -> dict[str, None]:
    paths = (f"sources/{name}/{path}" for name, deleted in result.deleted.items() for path in deleted)
    return {f"the deletion of {path}": None for path in paths if not f"{path}/".startswith(kept)}
