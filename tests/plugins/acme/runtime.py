from pipeline.model.runtime_type import RuntimeType
from pipeline.runtimes.host import HostRuntime

ECHOING = RuntimeType(implementation="acme.runtime:EchoingRuntime", in_container=False, builds_images=False)


class EchoingRuntime(HostRuntime):
    def run(self, command, output, must_stop):
        output(f"acme runs {command.argv[0]}\n".encode())
        return super().run(command, output, must_stop)
