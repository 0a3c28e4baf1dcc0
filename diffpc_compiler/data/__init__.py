"""Reading data sets, splitting them, and fitting arrays to a network."""

from diffpc_compiler.data.conform import as_inputs, as_targets
from diffpc_compiler.data.images import list_images, read_image
from diffpc_compiler.data.labels import with_classes
from diffpc_compiler.data.matching import load_for, load_inputs_for, with_columns
from diffpc_compiler.data.samples import Dataset, Samples
from diffpc_compiler.data.sources import load
from diffpc_compiler.data.splitting import split, split_indices

__all__ = [
    "Dataset",
    "Samples",
    "as_inputs",
    "as_targets",
    "list_images",
    "load",
    "load_for",
    "load_inputs_for",
    "read_image",
    "split",
    "split_indices",
    "with_classes",
    "with_columns",
]
