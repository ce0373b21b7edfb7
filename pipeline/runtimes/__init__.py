"""Where commands run: in containers, or on the host when the user says so."""

from pipeline.common.network import HostNetwork
from pipeline.runtimes.base import Runtime
from pipeline.storage.store import Store


def open_runtime(name: str, store: Store, network: HostNetwork) -> Runtime:
    if name == "host":
        from pipeline.runtimes.host import HostRuntime

        return HostRuntime(store, network)
    from pipeline.runtimes.docker.runtime import DockerRuntime

    return DockerRuntime(store, network)
