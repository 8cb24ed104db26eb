"""The kinds of workload that a study can name."""
