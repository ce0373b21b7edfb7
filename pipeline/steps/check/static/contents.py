"""`size` and `files`: the package is within its budget, and holds what it must."""

from pipeline.model.record import CheckResult
from pipeline.model.trees import matches
from pipeline.steps.check import results
from pipeline.steps.check.static.subject import Subject


def check_size(subject: Subject) -> CheckResult:
    package, settings = subject.package, subject.settings
    unpacked = sum(member.size for member in package.members.values())
    size = unpacked if package.kind == "folder" else package.path.stat().st_size
    facts = {"bytes": size, "unpacked_bytes": unpacked}
    if not package.members:
        return results.skipped("size", "it holds no files", **facts)
    if not settings.max_size and not settings.max_unpacked_size:
        return results.skipped("size", f"{size:,} bytes, and no budget is set", **facts)
    budgets = (("is", size, settings.max_size), ("unpacks to", unpacked, settings.max_unpacked_size))
    faults = [
        f"{package.path.name} {verb} {actual:,} bytes, over the budget of {budget:,}"
        for verb, actual, budget in budgets
        if budget and actual > budget
    ]
    if faults:
        largest = sorted(package.members.items(), key=lambda item: -item[1].size)[:3]
        faults += [f"{name} has {member.size:,} bytes" for name, member in largest]
    return results.judged("size", faults, f"{size:,} bytes, {unpacked:,} unpacked: within the budget", **facts)


def check_files(subject: Subject) -> CheckResult:
    package, globs = subject.package, subject.settings.require_files
    if not globs:
        return results.skipped("files", "no file is required")
    missing = [glob for glob in globs if not any(matches(name, [glob]) for name in package.members)]
    return results.judged("files", [f"no file matches {glob}" for glob in missing], f"it has {', '.join(globs)}")
