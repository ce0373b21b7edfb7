from threading import Event
from types import SimpleNamespace

import pytest
import tenacity

from pipeline.common.errors import Cancelled, MachineError, TransientError
from pipeline.common.progress import Progress
from pipeline.steps.publish.remote_index import Client
from tests.support.servers import serving


class Clock(Event):
    """Time passes only while it is waited for."""

    def __init__(self):
        super().__init__()
        self.pauses = []

    def wait(self, timeout=None):
        self.pauses.append(timeout)
        return self.is_set()


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.delenv("PIPELINE_RETRY_SECONDS")
    monkeypatch.setattr(tenacity, "time", SimpleNamespace(monotonic=lambda: sum(clock.pauses)))
    return (clock := Clock())


def failing(*errors):
    pending = list(errors)

    def work():
        if pending:
            raise pending.pop(0)
        return "done"

    return work


def test_only_transient_errors_are_retried_and_for_over_a_minute(clock):
    lines = []
    progress = Progress(lines.append, clock)
    with pytest.raises(MachineError, match="disk"):
        progress.retrying(failing(MachineError("disk")))
    with pytest.raises(TransientError, match="fault"):
        progress.retrying(failing(*[TransientError("fault\ndetail")] * 100))
    assert 60 <= sum(clock.pauses) <= 80
    assert clock.pauses[0] < 1 < 20 <= clock.pauses[-1]
    assert lines == [f"attempt {n} failed, trying again in {s:.1f} s: fault" for n, s in enumerate(clock.pauses, 1)]


@pytest.mark.parametrize(
    ("header", "least", "most"),
    [("90", 90, 90), ("Fri, 31 Dec 2100 23:59:59 GMT", 600, 600), ("soon", 0.1, 1)],
)
def test_a_server_is_left_alone_for_as_long_as_it_asks(clock, tmp_path, header, least, most):
    (tmp_path / "page").write_text("done")
    with serving(tmp_path) as server:
        server.faults = [{"Retry-After": header}]
        assert Client(Progress(cancelled=clock)).get(f"{server.url}/page").text == "done"
    assert least <= sum(clock.pauses) <= most


def test_a_cancelled_run_does_not_try_again():
    progress = Progress()
    progress.cancelled.set()
    with pytest.raises(Cancelled):
        progress.retrying(failing(TransientError("fault")))
