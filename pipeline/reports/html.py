"""report.html: a run, or the runs of a whole workflow, as one page that needs no other file."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import jinja2
import msgspec
from markupsafe import Markup

from pipeline.common.ansi import strip_ansi
from pipeline.common.locations import DATA
from pipeline.model.record import Record
from pipeline.reports import page
from pipeline.reports.console import duration, remarks
from pipeline.storage.files import write_atomically


def write(record: Record, parts: Sequence[page.Part], path: Path, cache: Path) -> None:
    """`record` is the verdict on `parts` together. `cache` keeps the compiled template."""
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
    tests, timeline = page.all_tests(record), page.timeline(parts)
    rows = [(test.id, step, test.verdict, round(test.seconds, 3)) for step, test in tests]
    ends = [bar.start + bar.seconds for _, lanes in timeline for lane in lanes for bar in lane.bars]
    text = jinja.get_template("page.html.j2").render(
        record=record,
        parts=parts,
        timeline=timeline,
        span=max([*ends, 0.001]),
        balance=page.balance(parts),
        counts=Counter(verdict for _, _, verdict, _ in rows),
        unsteady=[pair for pair, row in zip(tests, rows, strict=True) if row[2] in ("flaky", "quarantined")],
        slowest=page.slowest(tests, 15),
        read_log=page.read_log,
        # Tests are data, of which the page shows a screenful: a browser is slow to lay out 100,000 rows.
        rows=Markup(msgspec.json.encode(rows).decode().replace("<", "\\u003c")),
    )
    write_atomically(path, text.encode(errors="replace"))
