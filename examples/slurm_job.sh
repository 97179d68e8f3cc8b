#!/bin/bash
# sbatch examples/slurm_job.sh
# First, on a node with a network: ssl-lightning prepare --recipe cifar10
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --time=01:00:00
#SBATCH --signal=SIGUSR1@120
#SBATCH --requeue

export HF_HUB_OFFLINE=1

# A requeued job has the same id, so it finds its run folder and goes on.
srun ssl-lightning fit --recipe cifar10 --trainer.callbacks+=PabLO \
    --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE" \
    --out "runs/cifar10-$SLURM_JOB_ID"
