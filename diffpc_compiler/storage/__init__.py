"""Model files, checkpoints and state dicts."""
