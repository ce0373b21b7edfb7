"""Where commands run: in containers, or on the host when the user says so."""

from pkgutil import resolve_name

from pipeline.common.network import HostNetwork
from pipeline.model.runtime_type import RuntimeType, runtime_type
from pipeline.runtimes.base import Runtime
from pipeline.storage.store import Store

DOCKER = RuntimeType(
    implementation=f"{__name__}.docker.runtime:DockerRuntime", in_container=True, builds_images=True, limits_memory=True
)
APPTAINER = RuntimeType(
    implementation=f"{__name__}.apptainer.runtime:ApptainerRuntime",
    in_container=True,
    builds_images=True,
    builder="docker",
)
INSIDE = RuntimeType(
    implementation=f"{__name__}.inside:InsideRuntime",
    in_container=False,
    builds_images=True,
    builder="docker",
    starts_in_image=True,
)
HOST = RuntimeType(implementation=f"{__name__}.host:HostRuntime", in_container=False, builds_images=False)


def open_runtime(name: str, store: Store, network: HostNetwork) -> Runtime:
    runtime: Runtime = resolve_name(runtime_type(name).implementation)(store, network)
    return runtime
