"""A run on disk and in time: its folder, settings, checkpoints, backup and clock, its host, and the series."""
