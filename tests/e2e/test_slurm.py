"""A real single-node Slurm, on loopback. `scripts/setup slurm` installs it."""

import socket

from harness.commands import require_root
from harness.controller import QUIET, Place, free_port, policy_file
from harness.timing import least_seconds, wait_until
from harness.units import MIB

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={root}/munge.sock
StateSaveLocation={root}/state
SlurmdSpoolDir={root}/spool
SlurmctldPidFile={root}/slurmctld.pid
SlurmdPidFile={root}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
TaskProlog={prefix}/share/weir/slurm-task-prolog
NodeName={host} NodeAddr=127.0.0.1 CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""


def start_slurm(box):
    require_root()
    box.require("munged", "slurmctld", "slurmd", "srun")
    root, host = box.root, socket.gethostname().split(".")[0]
    (root / "slurm.conf").write_text(
        CONFIGURATION.format(host=host, root=root, prefix=box.prefix, ports=[free_port(), free_port()])
    )
    box.environment["SLURM_CONF"] = str(root / "slurm.conf")
    box.run(f"mungekey --create --keyfile {root}/munge.key")
    files = " ".join(f"--{kind}-file {root}/munge.{kind}" for kind in ["key", "pid", "seed"])
    box.start(f"munged --foreground --force --socket {root}/munge.sock {files}", **QUIET)
    wait_until((root / "munge.sock").exists, "munged listens")
    box.start("slurmctld -D", **QUIET)
    box.start("slurmd -D", **QUIET)
    wait_until(lambda: box.run("sinfo --noheader --format %T", status=None).stdout == "idle\n", "the node is idle")


def test_the_steps_of_a_job_are_held_to_their_accounts_policy(box):
    start_slurm(box)
    node = Place(box).start_daemon()
    Place(box).start_controller(
        policy_file(box, {"name": "p", "match": {"account": "physics"}, "per": "job", "limit": "4M"})
    )
    node.await_overlay()
    box.file("data", 6 * MIB)
    outcome = box.run("srun --account physics dd if=data of=/dev/null bs=64K status=none")
    assert box.daemon_stats().by_channel("read_bytes") == {"p/1": 6 * MIB}
    assert outcome.seconds > least_seconds(6, 4)
