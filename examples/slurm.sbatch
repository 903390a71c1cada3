#!/bin/bash
# Runs a sweep on a SLURM allocation, and resumes it after a requeue.
# docs/how-to/run-on-a-cluster.md explains it.
# Activate the environment that has `lacuna`, and then pass the arguments of `lacuna sweep`:
#
#   sbatch --nodes=2 --gpus-per-node=4 examples/slurm.sbatch sweep.yaml --out runs/email
#
#SBATCH --job-name=lacuna
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

# Jobs share nodes, so this one has its own token, folder and ports. Ray's sockets need a short path.
export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_worker_niceness=0
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN
scratch=$(mktemp -d /tmp/lacuna-XXXXXX)
options=(--block --disable-usage-stats --object-store-memory=200000000
  --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0)

# `ray stop` would kill the Ray of this user's other jobs too, so processes are ended by their ids.
stop() {
  for pid in ${sweep:-} ${workers:-} ${head:-}; do
    kill "$pid" 2> /dev/null || true
    wait "$pid" || true
  done
  rm -rf "$scratch"
}
trap stop EXIT
trap 'exit 143' TERM
# SLURM sends USR1 to this shell alone, shortly before the time limit. `scancel` sends TERM.
trap 'stop; scontrol requeue "$SLURM_JOB_ID"; exit' USR1

unused_port=$(python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')

# The head runs no trial. Without this file in its HOME, it would query cloud metadata addresses.
echo '{}' > "$scratch/ray_bootstrap_config.yaml"
PYTHONUSERBASE=${PYTHONUSERBASE:-$HOME/.local} HOME=$scratch \
  ray start --head "${options[@]}" --num-cpus=0 --num-gpus=0 --port=0 --temp-dir="$scratch" \
  --include-dashboard=false --ray-client-server-port="$unused_port" > "$scratch/head.log" &
head=$!
until [[ -s $scratch/ray_current_cluster ]]; do kill -0 "$head"; sleep 1; done
address=$(< "$scratch/ray_current_cluster")

# Ray would count the whole node, so each worker is told what the allocation has of it.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --kill-on-bad-exit=0 bash -c \
  'exec ray start "$@" --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" \
    ${SLURM_MEM_PER_NODE:+--memory=$((SLURM_MEM_PER_NODE << 20))}' \
  worker --address="$address" "${options[@]}" &> "$scratch/workers.log" &
workers=$!
timeout 600 python - "$address" "$SLURM_JOB_NUM_NODES" << 'END' || { cat "$scratch"/*.log; exit 1; }
import sys, time, ray
ray.init(sys.argv[1], logging_level="ERROR")
while len(ray.nodes()) <= int(sys.argv[2]):
    time.sleep(1)
END

# A shell takes signals only while it waits for a command in the background.
lacuna sweep "$@" --address "$address" &
sweep=$!
wait "$sweep"
