"""The simulator: a batch's memory, and the order in which kernels run on it."""
