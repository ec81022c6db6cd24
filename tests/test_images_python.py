"""Images passed from Python: arrays, tensors, lists and data sets."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from feint.errors import InputError
from feint.images import Fit, read_images

NHWC = np.random.default_rng(0).integers(0, 256, (5, 6, 7, 3), np.uint8)
NCHW = NHWC.transpose(0, 3, 1, 2)
LABELS = np.array([2, 0, 1, 1, 0])


def read(source, labels=None, **options):
    return read_images(source, labels, fit=Fit(), **options)


class HubStyleSet:
    def __init__(self):
        self.features = {"img": None, "label": SimpleNamespace(names=["a", "b", "c"])}
        self.fetched = []

    def __len__(self):
        return len(NHWC)

    def __getitem__(self, row):
        self.fetched.append(row)
        return {"img": Image.fromarray(NHWC[row]), "label": int(LABELS[row])}


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        (NHWC, LABELS.tolist()),
        (NCHW, LABELS[:, None]),
        (NHWC / 255, np.eye(3)[LABELS]),
        (NHWC.astype(np.int64), LABELS.astype(float)),
        (np.concatenate([NHWC, np.full_like(NHWC[..., :1], 255)], axis=3), ["c", "a", "b", "b", "a"]),
        ((torch.tensor(NCHW) / 255).requires_grad_(), torch.tensor(LABELS)),
        ((torch.tensor(NCHW) / 255).half(), list(torch.tensor(LABELS))),
        ([Image.fromarray(image) for image in NHWC], LABELS),
        (list(zip(NHWC, LABELS, strict=True)), None),
        (TensorDataset(torch.tensor(NCHW) / 255, torch.tensor(LABELS)), None),
        (HubStyleSet(), None),
    ],
)
def test_every_form_gives_the_same_set(images, labels):
    found = read(images, labels, class_names=["a", "b", "c"])
    np.testing.assert_array_equal(found.pixels, NCHW)
    np.testing.assert_array_equal(found.labels, LABELS)
    assert found.pixels.flags.c_contiguous
    assert found.targets is None


@settings(derandomize=True, max_examples=30, deadline=None)
@given(arrays(np.uint8, st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(1, 5))))
def test_floats_round_back_to_their_levels_and_the_callers_array_is_not_shared(grey):
    np.testing.assert_array_equal(read(grey.astype(np.float32) / 255).pixels[:, 0], grey)
    assert not np.shares_memory(read(grey).pixels, grey)


def test_a_data_set_is_asked_only_for_the_sample_and_follows_the_models_names():
    dataset = HubStyleSet()
    found = read(dataset, class_names=["c", "b", "a"], limit=2)
    assert found.ids == [str(row) for row in dataset.fetched]
    np.testing.assert_array_equal(found.labels, 2 - LABELS[dataset.fetched])


def test_channels_follow_the_model():
    assert read_images(NHWC[..., 0], fit=Fit(channels=3)).shape == (3, 6, 7)
    grey = read_images(NHWC, fit=Fit(channels=1)).pixels
    np.testing.assert_array_equal(grey[0, 0], Image.fromarray(NHWC[0]).convert("L"))


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        ((NHWC / 255 - 0.45) / 0.22, None, "normalised already"),
        (TensorDataset(torch.tensor(NCHW) / 128 - 1), None, "item 0 .*normalised already"),
        (NHWC.astype(np.float32), None, "divide by 255"),
        (NHWC * np.nan, None, "NaN"),
        (NHWC.astype(np.uint16) * 257, None, "0 to 255"),
        (NHWC, LABELS / 2, "0.5"),
        (NHWC, np.ones((5, 3)), "one-hot"),
        (NHWC, "labels.csv", "for a folder"),
        (DataLoader(TensorDataset(torch.zeros(2, 3))), None, r"pass its \.dataset"),
        ({"train": NHWC, "test": NHWC}, None, "train, test"),
        ([1, 2], None, "item 0"),
        ([], None, "no images"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(images, labels, message):
    with pytest.raises(InputError, match=message):
        read(images, labels)
