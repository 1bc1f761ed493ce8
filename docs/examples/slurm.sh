#!/bin/bash
# Starts Ray on the nodes of a Slurm job, and passes its arguments to `harness run`. docs/cluster.md has an example.
#SBATCH --nodes=4 --ntasks-per-node=1 --gpus-per-node=4 --cpus-per-task=16
set -eu

# Jobs may share a node, so this one has its own token, its own directory and ports that the system chooses.
RAY_AUTH_TOKEN=$(openssl rand -hex 32)
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_TMPDIR=/tmp/ray-$SLURM_JOB_ID RAY_USAGE_STATS_REPORT_URL=off
start_node() {
  ray start --block --disable-usage-stats --node-ip-address="$(hostname --ip-address)" \
    --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" \
    --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 "$@" \
    &>"slurm-$SLURM_JOB_ID-ray-$SLURMD_NODENAME.log"
}
export -f start_node

start_node --head --port=0 --include-dashboard=false &
address_file=$RAY_TMPDIR/ray/ray_current_cluster
until [ -s "$address_file" ]; do
  kill -0 $!  # Ends the job if the head has failed.
  sleep 1
done
address=$(<"$address_file")

worker_count=$((SLURM_JOB_NUM_NODES - 1))
srun --nodes=$worker_count --ntasks=$worker_count --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  --exclude="$SLURMD_NODENAME" bash -c "start_node --address=$address" &

exec harness run --address "$address" --wait-for-nodes 300 "$@"
