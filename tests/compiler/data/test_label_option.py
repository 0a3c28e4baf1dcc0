"""`--label` is for tables, and other data does not ignore it."""

import numpy as np
import pytest
from PIL import Image

from diffpc_compiler.data import load
from diffpc_compiler.errors import DataError


@pytest.mark.parametrize(
    "source", ["arrays/a.npz", "arrays", "images", "images/cat/0.png", "digits"]
)
def test_data_that_is_no_table_refuses_a_label_column(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in "arrays", "images/cat":
        (tmp_path / folder).mkdir(parents=True)
    np.savez("arrays/a.npz", x=np.zeros((2, 3)), y=[0, 1])
    Image.new("L", (2, 2)).save("images/cat/0.png")
    assert load(source).train
    with pytest.raises(DataError, match=r"--label kind picks a column.*leave it out"):
        load(source, label="kind")
