from threading import Event

import pytest

from pipeline.common.errors import Cancelled, MachineError, TransientError
from pipeline.common.progress import ATTEMPTS, Progress


class NoPauses(Event):
    def wait(self, timeout=None):
        return self.is_set()


def failing(*errors):
    pending = list(errors)

    def work():
        if pending:
            raise pending.pop(0)
        return "done"

    return work


def test_only_transient_errors_are_retried_and_only_so_often():
    lines = []
    progress = Progress(lines.append, NoPauses())
    faults = [TransientError(f"fault {number}\ndetail") for number in range(1, ATTEMPTS + 1)]
    assert progress.retrying(failing(*faults[:-1])) == "done"
    assert lines == [f"attempt {n} of {ATTEMPTS} failed, trying again: fault {n}" for n in range(1, ATTEMPTS)]
    with pytest.raises(TransientError, match=f"fault {ATTEMPTS}"):
        progress.retrying(failing(*faults))
    with pytest.raises(MachineError, match="disk"):
        progress.retrying(failing(MachineError("disk")))


def test_a_cancelled_run_does_not_try_again():
    progress = Progress()
    progress.cancelled.set()
    with pytest.raises(Cancelled):
        progress.retrying(failing(TransientError("fault")))
