"""Many runs from one command: on this machine, under Slurm, or on a Ray cluster."""
