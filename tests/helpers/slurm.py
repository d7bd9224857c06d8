"""A real Slurm of one machine, in network and process namespaces of its own."""

import os
import shlex
import socket
import subprocess

import pytest
from jobs import ROOT, execute

UNPACKED = ROOT / "target/slurm"
CONFIGURATION = """ClusterName=test
SlurmctldHost={host}(127.0.0.2)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/pgid
SlurmdParameters=config_overrides
PluginDir={plugins}
PlugStackConfig=/dev/null
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
TmpFS={folder}
MailProg=/bin/true
NodeName={host} NodeAddr=127.0.0.2 CPUs=4 State=UNKNOWN
PartitionName=all Nodes=ALL Default=YES State=UP
"""
# The daemons end with the namespace, when its first process does. Slurm's name look-ups need an
# address other than 127.0.0.1.
START = """ip link set lo up && ip address add 127.0.0.2/8 dev lo || exit
slurmctld -D 2>/dev/null &
slurmd -D -d "$(command -v slurmstepd)" 2>/dev/null &
until [ "$(sinfo -ho %t 2>/dev/null)" = idle ]; do sleep 0.2; done
"""
ISOLATE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def run(folder, *command, env=None):
    """Runs a command, such as srun, where a cluster is up."""
    if not UNPACKED.exists():
        pytest.skip("`scripts/setup.sh test` unpacks Slurm only on Debian")
    if os.geteuid() != 0 or subprocess.run([*ISOLATE, "true"], capture_output=True).returncode:
        pytest.skip("Slurm's daemons and their namespaces need privileges that this user lacks")
    [plugins] = UNPACKED.glob("usr/lib/*/slurm-wlm")
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(
        CONFIGURATION.format(host=host, plugins=plugins, folder=folder)
    )
    for name in ["state", "spool"]:
        (folder / name).mkdir()
    cluster = {
        "SLURM_CONF": str(folder / "slurm.conf"),
        "PATH": f"{UNPACKED}/usr/bin:{UNPACKED}/usr/sbin:{os.environ['PATH']}",
        "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}",
    }
    script = START + shlex.join(map(str, command))
    return execute([*ISOLATE, "sh", "-c", script], cluster | (env or {}), 60, cwd=folder)
