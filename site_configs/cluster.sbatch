#!/bin/bash
# One simulation on a Slurm cluster: sbatch cluster.sbatch plan.yaml --site a/site.yaml --site b/site.yaml --out run
# A job that is cancelled, preempted or out of time goes on from its last round when it is submitted again.
#SBATCH --job-name=hippofed
#SBATCH --nodes=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus=1
#SBATCH --mem=48G
#SBATCH --time=12:00:00
#SBATCH --requeue

# Where Slurm does not bind a job to its cores, torch would take them all.
export OMP_NUM_THREADS=$SLURM_CPUS_PER_TASK
exec hippofed simulate "$@"
