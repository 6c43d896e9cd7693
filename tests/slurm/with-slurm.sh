#!/bin/bash
# Runs a command beside a Slurm of one node. It needs root, and Debian's packages:
#   apt-get install --no-install-recommends slurmctld slurmd slurm-client iproute2
# That Slurm has no authentication, so it gets a network of its own, which nothing else can reach.
set -euo pipefail
if [ -z "${OWN_NETWORK:-}" ]; then
    OWN_NETWORK=1 exec unshare --net --pid --fork --kill-child --mount-proc "$0" "$@"
fi
ip link set lo up
# Slurm resolves no name, not even of the loopback, on a machine that has no other address.
ip address add 192.0.2.1/32 dev lo

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
MpiDefault=none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
KillWait=5
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
SlurmctldLogFile=$state/slurmctld.log
SlurmdLogFile=$state/slurmd.log
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=8 RealMemory=32000
PartitionName=all Nodes=ALL Default=YES
END
slurmctld
slurmd
timeout 60 bash -c 'until sinfo --noheader --format=%T | grep -qx idle; do sleep 1; done' ||
    { tail "$state"/*.log; exit 1; }
"$@"
