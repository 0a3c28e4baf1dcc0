"""Bounds on a network, so that a slip of the finger is refused before anything is allocated."""

MAX_LAYERS = 1_000
MAX_CONNECTIONS = 4_096
MAX_LAYER_CONNECTIONS = 256
MAX_DEPTH = 16
"""Of terms in terms. It leaves the printed form room within the parser's limit on brackets."""
MAX_WINDOW = 2**26
"""Channels × taps × positions: the values that one convolution or pool gathers for a sample."""
MAX_DIMENSIONS = 8
LEAST_GAIN, MOST_GAIN = 0.001, 1000
MAX_CLASSES = 65_536
MAX_NEURONS = 2**24
MAX_PARAMETERS = 500_000_000
MAX_INPUT_MAGNITUDE = 10**9
MAX_DELAY = 1_000
MAX_CYCLES = 10_000
MAX_BATCH = 1_000_000
MAX_EPOCHS = 1_000_000
MAX_QUOTATION = 100
"""The characters of an expression that a message repeats."""
