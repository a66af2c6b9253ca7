"""The command line: one file a command, holding its arguments and little else."""
