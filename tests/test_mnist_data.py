import gzip
import runpy
import struct
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

mnist_data = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples" / "mnist_data.py")))

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 28, 28), dtype=np.uint8)
LABELS = np.array([3, 0, 9, 1, 4], np.uint8)


def idx(array):
    return struct.pack(f">{1 + array.ndim}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def write_folder(folder, joint="-", suffix="", pack=bytes):
    for split, rows in ("train", slice(3)), ("t10k", slice(3, None)):
        (folder / f"{split}-images{joint}idx3-ubyte{suffix}").write_bytes(pack(idx(IMAGES[rows])))
        (folder / f"{split}-labels{joint}idx1-ubyte{suffix}").write_bytes(pack(idx(LABELS[rows])))


@pytest.mark.parametrize("joint", "-.")
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_reads_every_spelling_packed_or_not(tmp_path, joint, suffix, pack):
    write_folder(tmp_path, joint, suffix, pack)
    train, test = mnist_data.load(tmp_path)
    np.testing.assert_array_equal(train.images, IMAGES[:3])
    np.testing.assert_array_equal(train.labels, LABELS[:3])
    np.testing.assert_array_equal(test.images, IMAGES[3:])
    np.testing.assert_array_equal(test.labels, LABELS[3:])


def write_as_torchvision(root, name):
    folder = root / name / "raw"
    folder.mkdir(parents=True)
    write_folder(folder)
    write_folder(folder, suffix=".gz", pack=gzip.compress)


@pytest.mark.parametrize("name", ["MNIST", "FashionMNIST"])
@pytest.mark.parametrize("given", ["", "{}", "{}/raw"])
def test_finds_the_files_below_torchvisions_root(tmp_path, name, given):
    write_as_torchvision(tmp_path, name)
    (tmp_path / "Cora" / "raw").mkdir(parents=True)
    train, test = mnist_data.load(tmp_path / given.format(name))
    np.testing.assert_array_equal(np.concatenate([train.images, test.images]), IMAGES)


def test_a_root_with_several_data_sets_names_them(tmp_path):
    for name in "MNIST", "FashionMNIST":
        write_as_torchvision(tmp_path, name)
    with pytest.raises(mnist_data.DataError, match=f"--data: {tmp_path}/FashionMNIST, {tmp_path}/MNIST"):
        mnist_data.load(tmp_path)
    assert len(mnist_data.load(tmp_path / "MNIST")[0].labels) == 3


FAULTS = {
    "missing": ("t10k-labels-idx1-ubyte", None, "is missing"),
    "empty": ("train-images-idx3-ubyte", b"", "cut off"),
    "cut in header": ("train-images-idx3-ubyte", idx(IMAGES[:3])[:10], "cut off"),
    "cut in data": ("train-images-idx3-ubyte", idx(IMAGES[:3])[:-1], "cut off"),
    "cut gzip": ("train-images-idx3-ubyte", gzip.compress(idx(IMAGES[:3]))[:-20], "cut off"),
    "damaged gzip": ("train-images-idx3-ubyte", gzip.compress(b"")[:10] + b"\xff" * 20, "cannot be read"),
    "too long": ("train-labels-idx1-ubyte", idx(LABELS[:3]) + b"\0", "too long"),
    "wrong magic": ("train-labels-idx1-ubyte", idx(IMAGES[:3]), "magic number is 2051, not 2049"),
    "counts differ": ("train-labels-idx1-ubyte", idx(LABELS), "3 images, but .* 5 labels"),
    "other size": ("t10k-images-idx3-ubyte", idx(IMAGES[3:, :20]), "20x28"),
    "other classes": ("t10k-labels-idx1-ubyte", idx(np.array([1, 10], np.uint8)), "label 10"),
}


@pytest.mark.parametrize(("name", "content", "message"), FAULTS.values(), ids=FAULTS)
def test_a_bad_file_is_named_in_one_line(tmp_path, name, content, message):
    write_folder(tmp_path)
    path = tmp_path / name
    if content is None:
        path.unlink()
    else:
        path.write_bytes(content)
    with pytest.raises(mnist_data.DataError, match=message) as caught:
        mnist_data.load(tmp_path)
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)


def test_dataset_is_flat_and_normalised():
    pixels, labels = mnist_data.Split(IMAGES, LABELS).dataset().tensors
    expected = (IMAGES.reshape(5, 784) / 255 - 0.1307) / 0.3081
    torch.testing.assert_close(pixels, torch.from_numpy(expected).float())
    torch.testing.assert_close(labels, torch.tensor([3, 0, 9, 1, 4]))


def test_bundled_digits_have_every_class_in_both_splits():
    train, test = mnist_data.load()
    assert (train.images.shape, test.images.shape) == ((4000, 28, 28), (1000, 28, 28))
    assert set(train.labels) == set(test.labels) == set(range(10))
