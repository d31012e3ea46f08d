#!/usr/bin/env bash
# Run the demo through a real single-node SLURM, and compare it with a run on threads.
#
# Needs root, Debian's slurm-wlm, munge and iproute2, and xuncert[cluster] on the PATH. The daemons
# live in namespaces of their own with only a loopback interface, and end with this script.
set -euo pipefail

if [ "${1:-}" != --inside ]; then
  exec unshare --net --uts --pid --fork --kill-child --mount-proc bash "$0" --inside
fi

ip link set lo up
ip address add 127.0.0.2/8 dev lo  # with 127.0.0.1 alone, glibc resolves no address for SLURM
hostname localhost
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
cd "$work"
mkdir state spool

mungekey --create --keyfile="$work/munge.key"
munged --force --key-file="$work/munge.key" --socket="$work/munge.socket" \
  --pid-file="$work/munge.pid" --log-file="$work/munge.log" --seed-file="$work/munge.seed"

export SLURM_CONF=$work/slurm.conf
cat > "$SLURM_CONF" <<CONF
ClusterName=check
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
SlurmctldLogFile=$work/slurmctld.log
SlurmdLogFile=$work/slurmd.log
JobCompType=jobcomp/filetxt
JobCompLoc=$work/jobs.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=main Nodes=localhost Default=YES State=UP
CONF
echo CgroupPlugin=cgroup/v1 > cgroup.conf
slurmctld
slurmd
timeout 30 sh -c 'until sinfo --noheader --format=%t | grep -qx idle; do sleep 1; done'

cat > data_catalog.yaml <<YAML
cluster:
  queue: slurm
  workers: 2
  memory_limit: 2GB
  wait: 120
  queue_options:
    queue: main
    walltime: "00:10:00"
    scheduler_options: {host: 127.0.0.1, dashboard: false, dashboard_address: "127.0.0.1:0"}
    worker_extra_args: [--host, 127.0.0.1]
jobs:
  queued: {forecast: hindcast.nc, threshold: 30}
YAML
python -c 'import xuncert; xuncert.example("demo").uncert.to_netcdf("hindcast.nc")'
xuncert calibrate hindcast.nc --threshold 30 -o threads > /dev/null
xuncert run queued -o slurm

python - <<'PYTHON'
import xarray as xr

both = (xr.load_dataset(f"{folder}/forecast.nc") for folder in ("threads", "slurm"))
xr.testing.assert_allclose(*both, rtol=1e-5, atol=1e-5)
PYTHON
timeout 60 sh -c 'while squeue --noheader | grep -q .; do sleep 1; done'
echo "SLURM ran $(wc -l < jobs.log) worker jobs, none is left, and the results equal those on threads."
