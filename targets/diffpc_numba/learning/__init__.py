"""Weight updates, plasticity and the trainer. No emitted package carries these."""
