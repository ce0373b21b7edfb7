"""A real Slurm with a CPU node and a GPU node, on loopback, with all its files in one folder. It needs root."""

import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pipeline.runtimes.daemon import SYSTEM_PATH
from pipeline.runtimes.debian import ensure_installed
from tests.support.projects import wait_for

SETTINGS = """
ClusterName=tests
SlurmctldHost=localhost(127.0.0.1)
SlurmctldPort={ports[0]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=30
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=2
MessageTimeout=60
GresTypes=gpu
NodeName=cpu1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[1]} CPUs=2
NodeName=gpu1 NodeHostname=localhost NodeAddr=127.0.0.1 Port={ports[2]} CPUs=2 Gres=gpu:2
PartitionName=cpu Nodes=cpu1 Default=YES
PartitionName=gpu Nodes=gpu1
"""


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def two_nodes():
    """Yields the variable that leads Slurm's commands to it. Its GPUs are only something that Slurm counts."""
    ensure_installed({"slurmctld": "slurmctld", "slurmd": "slurmd", "sbatch": "slurm-client", "munged": "munge"})
    with ExitStack() as stack:
        (folder := Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))).chmod(0o755)
        (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder, ports=_free_ports(3)))
        (folder / "gres.conf").write_text(
            "NodeName=gpu1 Name=gpu File=/dev/null\nNodeName=gpu1 Name=gpu File=/dev/zero\n"
        )
        (folder / "key").touch(0o600)
        (folder / "key").write_bytes(os.urandom(128))
        env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": SYSTEM_PATH}
        log = stack.enter_context((folder / "log").open("w"))

        def start(*argv):
            """Slurm listens at the address of the host's name, so each daemon has a name of its own: localhost."""
            named = ["unshare", "--uts", "sh", "-c", 'hostname localhost && exec "$@"', "sh", *argv]
            process = subprocess.Popen(named, env=env, stdout=log, stderr=log, cwd=folder, start_new_session=True)
            stack.callback(process.wait)
            stack.callback(process.terminate)
            return process

        def is_ready():
            assert all(daemon.poll() is None for daemon in daemons), (folder / "log").read_text()
            return ask("sinfo", "--noheader", "--Node", "--format=%t").split() == ["idle", "idle"]

        def ask(*argv):
            return subprocess.run(argv, env=env, capture_output=True, text=True).stdout

        files = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        munge = start("munged", "--foreground", f"--socket={folder}/munge.socket", *files)
        wait_for((folder / "munge.socket").exists, munge)
        daemons = [start("slurmctld", "-D"), start("slurmd", "-D", "-N", "cpu1"), start("slurmd", "-D", "-N", "gpu1")]
        wait_for(is_ready, seconds=120)
        stack.callback(wait_for, lambda: not ask("squeue", "--noheader"), seconds=90)
        stack.callback(ask, "scancel", "--user=root")
        yield {"SLURM_CONF": env["SLURM_CONF"]}
