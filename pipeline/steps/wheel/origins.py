"""Failing a build that had the network, if its wheel holds native code that it neither compiled nor was given."""

import json

from pipeline.common.errors import WorkFailed
from pipeline.model.build_record import BuildRecord, parts_of
from pipeline.steps.check.packages.model import Package
from pipeline.steps.check.results import few
from pipeline.steps.context import AGENT, StepContext
from pipeline.steps.wheel import switches
from pipeline.storage.files import read_inside, remove


def require(context: StepContext, package: Package, record: BuildRecord, backend: str, began: int) -> None:
    """`began` is the file system's time before the project's code first ran."""
    by_output, unknown = record.by_output(), {}
    for binary in package.binaries:
        if (link := by_output.get(binary.digest)) is None:
            unknown[binary.digest] = binary.path
            continue
        for path, members in (item for each in parts_of(link, by_output) for item in each.static_libraries.items()):
            if members and not by_output.keys() & members:
                unknown[members[0]] = path.rpartition("/")[2]
    if not (unknown and (fetched := _not_given(context, unknown, began))):
        return
    if not context.watches_compiles:
        raise WorkFailed(
            f"it had the network, and nothing can tell whether it compiled {few(fetched)} or downloaded that: "
            "compilers are watched only with glibc and `cc`. Pin what it fetches under [sources] or [downloads]."
        )
    lines = switches.for_local_build(record.switches, backend)
    raise WorkFailed(
        "\n".join(
            [
                f"{package.path.name} has native code that this step did not compile, and that is in none of its "
                f"inputs and not in its image: {few(fetched)}. The build had the network, and probably downloaded it.",
                *([f"To make it compile, try these under [steps.{context.inputs.id.name}]:"] if lines else []),
                *(f"  {line}" for line in lines),
                "If the wheel should have a prebuilt library, pin it under [downloads] or get it in an earlier step.",
            ]
        )
    )


def _not_given(context: StepContext, unknown: dict[str, str], began: int) -> list[str]:
    remove(file := context.scratch / "unknown-code.json")
    file.write_text(json.dumps(unknown))
    kept = [context.inside(folder) for folder in context.kept]
    context.call(["python", f"{AGENT}/wheel_origins.py", context.inside(file), str(began), *kept])
    return [unknown[digest] for digest in json.loads(read_inside(context.root, file))]
