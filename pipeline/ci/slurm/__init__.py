"""`pipeline run --on slurm`: the jobs of the matrix as Slurm's job arrays, stage by stage."""
