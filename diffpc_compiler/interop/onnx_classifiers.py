"""The ends that skl2onnx gives a classifier: a label beside the scores, and a ZipMap of them."""

from collections.abc import Mapping, Sequence

from onnx import GraphProto, NodeProto, helper

from diffpc_compiler.data.samples import Array
from diffpc_compiler.data.vocabulary import Vocabulary

ML = "ai.onnx.ml"
TRANSFORMS = {b"NONE": "Identity", b"SOFTMAX": "Softmax", b"LOGISTIC": "Sigmoid"}
NOWHERE = NodeProto()


def scores_and_classes(
    graph: GraphProto, constants: Mapping[str, Array]
) -> tuple[dict[str, str], Vocabulary]:
    """Each output's value, less labels that only pick from another, and the classes they name."""
    makers = {name: node for node in graph.node for name in node.output}

    def before(name: str, *ops: str) -> str:
        while makers.get(name, NOWHERE).op_type in ops:
            name = makers[name].input[0]
        return name

    outputs = {output.name: before(output.name, "ZipMap", "Identity") for output in graph.output}
    scores, labels = dict(outputs), list[object]()
    for declared, output in outputs.items():
        name, named = before(output, "Cast", "Reshape", "Identity"), list[object]()
        if (node := makers.get(name, NOWHERE)).op_type == "ArrayFeatureExtractor":
            named = constants[node.input[0]].ravel().tolist()
            node = makers.get(node.input[1], NOWHERE)
        if node.op_type == "LinearClassifier" and name == node.output[0]:
            lists = [a for a in node.attribute if a.name.startswith("classlabels")]
            picked, named = node.output[1], helper.get_attribute_value(lists[0])
        elif node.op_type in ("ArgMax", "Binarizer"):
            picked = before(node.input[0], "Identity")
        else:
            continue
        if picked in (before(other, "Normalizer") for other in outputs.values()):
            del scores[declared]
            labels = named
    if labels == list(range(len(labels))):
        return scores, Vocabulary()
    classes = tuple(label.decode() if isinstance(label, bytes) else str(label) for label in labels)
    return scores, Vocabulary(classes, has_numerals=isinstance(labels[0], int))


def in_plain_operators(nodes: Sequence[NodeProto], result: str) -> tuple[list[NodeProto], str]:
    """The nodes with no LinearClassifier, and the result before what only restates it.

    That is a Normalizer of a softmax, or the probability of the first of two classes.
    """
    plain = [part for node in nodes for part in _expanded(node)]
    makers = {name: node for node in plain for name in node.output}
    last = makers.get(result, NOWHERE)
    first, *_ = [makers.get(name, NOWHERE) for name in last.input] or [NOWHERE]
    if (last.op_type, first.op_type) == ("Normalizer", "Softmax"):
        return plain, last.input[0]
    if (last.op_type, first.op_type) == ("Concat", "Sub") and first.input[1:] == last.input[1:]:
        second = makers.get(last.input[1], NOWHERE)
        return plain, last.input[1] if second.op_type == "Sigmoid" else result
    return plain, result


def _expanded(node: NodeProto) -> list[NodeProto]:
    if (node.domain, node.op_type) != (ML, "LinearClassifier"):
        return [node]
    given = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    if not (transform := TRANSFORMS.get(given.get("post_transform", b"NONE"))):
        return [node]
    logits, kept = f"{node.output[1]} logits", ("coefficients", "intercepts")
    linear = helper.make_node("LinearRegressor", node.input, [logits], node.name, domain=ML)
    linear.attribute.extend(a for a in node.attribute if a.name in kept)
    return [linear, helper.make_node(transform, [logits], node.output[1:], node.name)]
