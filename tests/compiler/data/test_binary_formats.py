import gzip
import io
import struct
import tarfile
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from diffpc_compiler.data import load
from diffpc_compiler.errors import DataError

X = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
Y = np.uint8([2, 0, 1, 0])


def idx(array, code=0x08):
    return struct.pack(f">xxBB{array.ndim}I", code, array.ndim, *array.shape) + array.tobytes()


def saved(save, *arrays, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def npy(array):
    return saved(np.save, array)


def npz(*arrays, **named):
    return saved(np.savez, *arrays, **named)


def zipped(member, method):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        archive.writestr("x.npy", member)
    return buffer.getvalue()


def fill(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def idx_folder(pattern, test, pack=bytes):
    return {
        pattern.format(part, role, array.ndim): pack(idx(array[rows]))
        for part, rows in (("train", slice(3)), (test, slice(3, 4)))
        for role, array in (("images", X), ("labels", Y))
    }


KERAS = {"x_train": X[:3], "y_train": Y[:3], "x_test": X[3:], "y_test": Y[3:]}
LAYOUTS = {
    "idx": idx_folder("{}-{}-idx{}-ubyte", "t10k"),
    "idx, gzip": idx_folder("{}-{}-idx{}-ubyte.gz", "t10k", gzip.compress),
    "idx, unpacked by a browser": idx_folder("{}-{}-idx{}-ubyte.gz", "t10k"),
    "idx, dotted and nested": idx_folder("MNIST/raw/emnist-{}-{}.idx{}-ubyte", "test"),
    "idx, both": idx_folder("{}-{}-idx{}-ubyte", "t10k") | {"t10k-images-idx3-ubyte.gz": b""},
    "npz": {"data.npz": npz(**KERAS), "._data.npz": b"junk"},
    "npz, compressed": {"data.npz": saved(np.savez_compressed, **KERAS)},
    "npz, aliases": {
        "data.npz": npz(trainX=X[:3], train_labels=Y[:3], val_images=X[3:], Y_val=Y[3:], note=[{}])
    },
    "npz, unnamed": {"train.npz": npz(X[:3], Y[:3]), "test.npz": npz(X[3:], Y[3:])},
    "npy": {f"{name}.npy": npy(np.asfortranarray(array)) for name, array in KERAS.items()},
    "shards": {
        "train-10.npz": npz(x=X[2:3], y=Y[2:3]),
        "train-9.npz": npz(x=X[:2], y=Y[:2]),
        "test.npz": npz(x=X[3:], y=Y[3:]),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_data(tmp_path, layout):
    data = load(fill(tmp_path, LAYOUTS[layout]))
    found = [data.train.x, data.train.y, data.test.x, data.test.y]
    for array, expected in zip(found, KERAS.values(), strict=True):
        assert_array_equal(array, expected, strict=True)


def test_only_test_leaves_the_training_part_unread(tmp_path):
    data = load(fill(tmp_path, LAYOUTS["npy"] | {"x_train.npy": b"junk"}), only_test=True)
    assert data.train is None
    assert_array_equal(data.test.x, X[3:])


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.npy", npy(X / 2)), ("a.npz", npz(x=X / 2)), ("a.idx", idx((X / 2).astype(">f8"), 0x0E))],
    ids=["npy", "npz", "idx"],
)
def test_uncompressed_arrays_are_mapped(tmp_path, name, data):
    samples = load(fill(tmp_path, {name: data}) / name, only_test=True).train
    assert isinstance(samples.x, np.memmap)
    assert_array_equal(samples.x, X / 2)


def test_labels_that_are_text_become_classes(tmp_path):
    data = load(fill(tmp_path, {"a.npz": npz(x=X, y=["c10", "c2", "b", "c2"])}))
    assert (data.classes, data.train.y.tolist()) == (("b", "c2", "c10"), [2, 1, 0, 1])


def test_class_names_may_be_stored(tmp_path):
    data = load(fill(tmp_path, {"a.npz": npz(data=X, target=Y, target_names=["z", "a", "m"])}))
    assert (data.classes, data.train.y.tolist()) == (("z", "a", "m"), Y.tolist())


HUGE_IDX = struct.pack(">xxBB3I", 8, 3, 4_000_000_000, 28, 28)
HUGE_NPY = npy(X).replace(b"(4, 2, 3), }" + b" " * 12, b"(4000000000000, 2, 3), }")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.idx": HUGE_IDX}, "3,136,000,000,000 bytes, but the file holds 0"),
        ({"a.idx.gz": gzip.compress(HUGE_IDX)}, "3,136,000,000,000 bytes"),
        ({"a.idx.gz": gzip.compress(idx(X) + b"!")}, "holds more"),
        ({"a.idx.gz": b"<html>"}, "not an IDX file"),
        ({"a.npy": HUGE_NPY}, "24,000,000,000,000 bytes"),
        ({"a.npz": zipped(HUGE_NPY, zipfile.ZIP_DEFLATED)}, "24,000,000,000,000 bytes"),
        ({"a.npz": npz(x=np.array([{}]))}, r"a.npz\[x\]: it holds pickled"),
        ({"a.npz": npz(foo=X, bar=Y)}, "found: foo, bar"),
        ({"a.npz": npz(x=X, images=X)}, r"both .*\[x\] and .*\[images\]"),
        ({"a.npz": npz(x=X, y=Y[:3])}, "4 samples but"),
        ({"a.npz": npz(x=X[:0])}, "no samples"),
        ({"a.npz": npz(x=X), "b.npz": npz(x=X)}, "both"),
        ({"0.npz": npz(x=X, y=Y), "1.npz": npz(x=X)}, r"1.npz\[x\] has no labels"),
        ({"0.npz": npz(x=X), "1.npz": npz(x=X / 255)}, "float64.*the first holds uint8"),
        ({"test_batch.bin": bytes(3072)}, "3,072 bytes"),
        ({"data_batch_1": b"pickle"}, "get cifar-10-binary.tar.gz"),
    ],
)
def test_bad_files(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        load(fill(tmp_path, files))


WHOLE = {
    "plain.idx": idx(X),
    "packed.idx.gz": gzip.compress(idx(X)),
    "plain.npy": npy(X),
    "stored.npz": zipped(npy(X), zipfile.ZIP_STORED),
    "packed.npz": zipped(npy(X), zipfile.ZIP_DEFLATED),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_cut_anywhere_is_refused(tmp_path, name):
    for length in range(len(WHOLE[name])):
        with pytest.raises(DataError, match=name):
            load(fill(tmp_path, {name: WHOLE[name][:length]}) / name)


@pytest.mark.parametrize("name", ["packed.idx.gz", "stored.npz", "packed.npz"])
def test_a_changed_byte_never_changes_checksummed_data(tmp_path, name):
    for position in range(len(WHOLE[name])):
        damaged = bytearray(WHOLE[name])
        damaged[position] ^= 0x55
        try:
            x = np.array(load(fill(tmp_path, {name: damaged}) / name).train.x)
        except DataError:
            continue
        assert_array_equal(x, X)


PIXELS = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32), dtype=np.uint8)
RECORDS = np.column_stack([Y, PIXELS.reshape(4, -1)])


@pytest.mark.parametrize("packed", [False, True])
def test_cifar_10(tmp_path, packed):
    batches = {
        "data_batch_1.bin": RECORDS[:2].tobytes(),
        "data_batch_2.bin": RECORDS[2].tobytes(),
        "test_batch.bin": RECORDS[3].tobytes(),
        "batches.meta.txt": b"airplane\nautomobile\nbird\n\n",
    }
    source = fill(tmp_path / "cifar-10-batches-bin", batches)
    if packed:
        with tarfile.open(tmp_path / "cifar.tar.gz", "w:gz") as archive:
            archive.add(source, source.name)
        source = tmp_path / "cifar.tar.gz"
    data = load(source)
    assert_array_equal(data.train.x, PIXELS[:3], strict=True)
    assert_array_equal(data.test.x, PIXELS[3:], strict=True)
    assert (data.train.y.tolist(), data.classes) == ([2, 0, 1], ("airplane", "automobile", "bird"))


def test_cifar_100_has_the_fine_labels(tmp_path):
    data = load(fill(tmp_path, {"train.bin": np.column_stack([Y + 5, RECORDS]).tobytes()}))
    assert_array_equal(data.train.x, PIXELS)
    assert_array_equal(data.train.y, Y)


@pytest.mark.parametrize("given", ["archive", "folder", "parent", "renamed folder"])
@pytest.mark.parametrize(
    ("classes", "folder", "names"),
    [
        (10, "cifar-10-batches-py", ["batches.meta", "data_batch_1", "test_batch"]),
        (100, "cifar-100-python", ["meta", "test", "train"]),
    ],
)
def test_cifars_python_version_is_told_which_file_is_wanted(
    tmp_path, classes, folder, names, given
):
    noise = np.random.default_rng(0).bytes(100_000)
    source = fill(tmp_path / folder, dict.fromkeys(names, noise))
    packed = tmp_path / f"cifar-{classes}-python.tar.gz"
    with tarfile.open(packed, "w:gz") as archive:
        archive.add(source, source.name)
    packed.write_bytes(packed.read_bytes()[:50_000])  # unpacking it would find it cut short
    if given == "renamed folder":
        source = source.rename(tmp_path / "pictures")
    with pytest.raises(DataError, match=f"get cifar-{classes}-binary.tar.gz"):
        load({"archive": packed, "parent": tmp_path}.get(given, source))
