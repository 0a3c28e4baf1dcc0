import json
import struct

import numpy as np
import pytest

from diffpc_compiler.errors import DataError
from diffpc_compiler.frontend import parse_network
from diffpc_compiler.storage.state_dict import match, read

NETWORK = parse_network("""
input x: 3
layer a = relu(dense(x, 4))
layer b = relu(dense(a, 4))
layer c = relu(dense(b, 4))
output y = dense(c, 2)
""")


def state(*modules):
    shapes = zip(modules, [(4, 3), (4, 4), (4, 4), (2, 4)], strict=True)
    return {
        f"{module}.{kind}": np.full(shape[:axes], float(at))
        for at, (module, shape) in enumerate(shapes)
        for kind, axes in (("weight", 2), ("bias", 1))
    }


@pytest.mark.parametrize(
    "modules", ["a b c y", "0 2 10 12", "stem fc9 fc10 head", "module.a module.b module.c module.y"]
)
def test_modules_find_their_layers(modules):
    found = match(NETWORK, dict(sorted(state(*modules.split()).items())))
    np.testing.assert_equal(found, state(*"abcy"))


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (state("stem", "left", "right", "head"), "which is which"),
        (state(*"0123") | {"bn.running_var": np.ones(4)}, "batch norm"),
        (state(*"0123") | {"gain": np.ones(4)}, "no place for 'gain'"),
        (state(*"0123") | {"3.weight": np.ones((5, 4))}, r"shape \[2, 4\]"),
        ({k: v for k, v in state(*"0123").items() if k != "1.bias"}, "no '1.bias'"),
    ],
)
def test_what_does_not_fit_is_refused(tensors, message):
    with pytest.raises(DataError, match=message):
        match(NETWORK, tensors)


@pytest.mark.parametrize(("dtype", "data"), [("BF16", "c03f00c0"), ("F16", "003e00c0")])
def test_short_floats_give_their_values(tmp_path, dtype, data):
    header = json.dumps({"w": {"dtype": dtype, "shape": [2], "data_offsets": [0, 4]}}).encode()
    (tmp_path / "w").write_bytes(struct.pack("<Q", len(header)) + header + bytes.fromhex(data))
    assert read(tmp_path / "w")["w"].tolist() == [1.5, -2]


def test_a_checkpoint_is_named_and_not_opened(tmp_path):
    (tmp_path / "w.pt").write_bytes(b"PK\x03\x04" + bytes(40))
    with pytest.raises(DataError, match="save_file"):
        read(tmp_path / "w.pt")
