"""Learning, by batches or from a stream: one loop, and the kinds of optimiser."""
