"""How many GPUs a shell gets."""

from collections.abc import Callable

from pipeline import devices
from pipeline.common.errors import ConfigError, MachineError
from pipeline.model.plan import Job


def for_shell(job: Job, device: str, asked: int | None, log: Callable[[str], None]) -> int:
    """Those that the step uses, as far as the machine has them. A number that the user asked for must be there."""
    if not devices.get(device).HAS_GPUS:
        if asked:
            raise ConfigError(f"--gpus: {job.target} is a {device} target, which has no GPUs")
        return 0
    wanted = max(job.gpus, job.step.uses_gpus()) if asked is None else asked
    present = len(devices.get(device).find()) if wanted else 0
    if asked and asked > present:
        raise MachineError(f"--gpus {asked}: this machine has {present} {device} GPU(s)")
    if wanted > present:
        log(f"note: {job.id} uses {wanted} {device} GPU(s), and this machine has {present}")
    return min(wanted, present)
