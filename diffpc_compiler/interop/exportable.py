"""What passes may add that no exported graph can hold."""

from diffpc_compiler.backend import ReferenceTarget
from diffpc_compiler.interop import refusal
from diffpc_compiler.ir import INFERENCE, reads
from diffpc_compiler.model import Model
from diffpc_compiler.passes.pipeline import DEFAULT


def check_passes(model: Model, format: str) -> None:
    """Refuse a model whose predictions read a memory or a random number, which exports lack."""
    if all(step.name in DEFAULT for step in model.passes):
        return
    graph = model.graph if model.formats else ReferenceTarget().engine(model.setup).graph
    for layer, register in (*graph.memories(), *graph.bindings.keys.items()):
        if any(register in reads(graph.program(layer, phase).statements) for phase in INFERENCE):
            cause = (
                f"a pass makes its prediction read '{register}', which {format} cannot hold. To "
                "export the weights without that, drop the pass with --passes=-NAME"
            )
            raise refusal(model.network, layer, format, cause)
