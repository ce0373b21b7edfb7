"""Creating and formatting the results of checks."""

from collections.abc import Iterable, Sequence
from typing import Any

from pipeline.common.wording import counted, first_few, first_lines
from pipeline.model.record import CheckResult
from pipeline.steps.check.packages.model import Package

SHOWN = 10
"""How many faults a result's `detail` lists. Its `facts` have all of them."""


def passed(name: str, detail: str, **facts: Any) -> CheckResult:
    return CheckResult(name=name, status="passed", detail=_printable(detail), facts=facts)


def skipped(name: str, reason: str, **facts: Any) -> CheckResult:
    return CheckResult(name=name, status="skipped", detail=_printable(reason), facts=facts)


def failed(name: str, faults: Sequence[str], **facts: Any) -> CheckResult:
    lines = first_lines(list(faults), SHOWN)
    return CheckResult(
        name=name, status="failed", detail=_printable("\n".join(lines)), facts=facts | {"faults": faults}
    )


def judged(name: str, faults: Sequence[str], detail: str, **facts: Any) -> CheckResult:
    """Failed with the faults if there are any, or else passed with the detail."""
    return failed(name, faults, **facts) if faults else passed(name, detail, **facts)


def absorb(whole: CheckResult, part: CheckResult) -> bool:
    """Add a result to another, if both passed or were skipped for the same reason."""
    if whole.status != part.status or (part.status != "passed" and part.detail != whole.detail):
        return False
    verdict, *notes = part.detail.splitlines()
    whole.facts[part.name] = {"detail": verdict, **part.facts}
    whole.detail = "\n".join([whole.detail, *notes])
    return True


def binaries(package: Package, kind: str = "") -> str:
    """Such as "2 libraries and 1 program"."""
    counts = {"library": len(package.libraries), "program": len(package.programs)}
    return " and ".join(counted(count, kind + noun) for noun, count in counts.items() if count)


def few(items: Iterable[str], shown: int = 5) -> str:
    return first_few(sorted(items), shown)


def line(result: CheckResult) -> str:
    """The result as the console and the log show it."""
    head = f"{result.status:<8}{result.name:<21} "
    return head + result.detail.replace("\n", "\n" + " " * 10)


def listing(result: CheckResult) -> str:
    """The text of --list: the libraries that each library needs, and its rpath entries."""
    needs, entries = result.facts.get("needs", {}), result.facts.get("entries", {})
    lines = [f"{path} needs {name}: {origin}" for path, found in needs.items() for name, origin in found.items()]
    lines += [f"{path} searches {':'.join(folders)}" for path, folders in entries.items()]
    return _printable("".join(f"{' ' * 12}{text}\n" for text in lines))


def summary(results: Sequence[CheckResult]) -> str:
    statuses = [result.status for result in results]
    counts = [f"{statuses.count(status)} {status}" for status in ("passed", "failed", "skipped") if status in statuses]
    return ", ".join(counts)


def failure_reason(results: Sequence[CheckResult]) -> str | None:
    """Why the checks failed as a whole, or None if they passed."""
    if failures := [result for result in results if result.status == "failed"]:
        return "; ".join(f"{result.name}: {result.detail.splitlines()[0]}" for result in failures)
    if not any(result.status == "passed" for result in results):
        return "every check was skipped, so nothing was checked" + "".join(f": {r.detail}" for r in results[:1])
    return None


def _printable(text: str) -> str:
    """Escape control characters, which names in an artifact could use to control the terminal."""
    return "".join(char if char == "\n" or char.isprintable() else repr(char)[1:-1] for char in text)
