"""report.html: a run, or the runs of a whole workflow, as one page that needs no other file."""

from collections import Counter
from collections.abc import Sequence
from heapq import nlargest
from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup

from pipeline.common.ansi import strip_ansi
from pipeline.common.locations import DATA
from pipeline.model.record import Record
from pipeline.reports import html_data
from pipeline.reports.console import duration, remarks
from pipeline.storage.files import write_atomically


def write(record: Record, parts: Sequence[html_data.ReportedRun], path: Path, cache: Path) -> None:
    """`record` is the merged result of `parts`. The compiled template is kept in `cache`."""
    (compiled := cache / "templates").mkdir(parents=True, exist_ok=True)
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(DATA / "templates/report"),
        bytecode_cache=jinja2.FileSystemBytecodeCache(str(compiled)),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.filters |= {"duration": duration, "remarks": remarks, "plain": strip_ansi}
    tests, timeline = [(step, test) for step in record.steps for test in step.tests], html_data.timeline(parts)
    rows = [(test.id, str(step.id), test.verdict, round(test.seconds, 3)) for step, test in tests]
    compiles = list(html_data.compiles(parts))
    ends = [bar.start + bar.seconds for _, lanes in timeline for lane in lanes for bar in lane.bars]
    text = jinja.get_template("page.html.j2").render(
        record=record,
        parts=parts,
        timeline=timeline,
        span=max([*ends, 0.001]),
        balance=html_data.balance(parts),
        plots=html_data.plots(record),
        counts=Counter(verdict for _, _, verdict, _ in rows),
        unsteady=[(step, test) for step, test in tests if test.verdict in ("flaky", "quarantined")],
        slowest=[(step, test) for step, test in nlargest(15, tests, key=lambda pair: pair[1].seconds) if test.seconds],
        slowest_compiles=nlargest(10, compiles, key=lambda pair: pair[1].seconds),
        largest_compiles=nlargest(10, compiles, key=lambda pair: pair[1].peak_memory),
        read_log=html_data.read_log,
        # Passed as JSON and shown a screenful at a time, because a browser is slow to lay out 100,000 rows.
        rows=Markup(msgspec.json.encode(rows).decode().replace("<", "\\u003c")),
    )
    write_atomically(path, text.encode(errors="replace"))
