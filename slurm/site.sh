# Your cluster's settings, for all the scripts beside this one. It is the only file to edit.

# 1. What to ask for. sbatch reads these from your shell, so either run `source slurm/site.sh`
#    before `sbatch slurm/pretrain.sh`, or run `slurm/pretrain.sh`, which does both.
#    Options on sbatch's command line win.
# export SBATCH_PARTITION=gpu
# export SBATCH_ACCOUNT=my-project
# export SBATCH_QOS=normal
# export SBATCH_GPUS_PER_TASK=1 # A task is a rank. To name a type: a100:1
# export SBATCH_MEM_PER_CPU=8G
# export SBATCH_TIMELIMIT=24:00:00

# 2. The environment, which each job sets up as it starts. It must put `paracap` on the PATH.
# module load cuda
# source /path/to/venv/bin/activate
# export MLFLOW_TRACKING_URI=http://tracking-server:5000
# export NCCL_SOCKET_IFNAME=ib0 GLOO_SOCKET_IFNAME=ib0
