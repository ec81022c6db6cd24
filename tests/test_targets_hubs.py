"""`timm:` and `hf:` models, built small on the spot and checked against their own libraries."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

from feint.auditing.loading import Sizing
from feint.errors import InputError
from feint.images import Fit, read_images
from feint.images.pipeline import Pipeline
from feint.targets import ModelOptions, open_surrogate, open_target
from feint.threat import Threat

NAMES = ["cat", "dog", "frog"]
PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8)).resize((75, 52))
OFFLINE = ModelOptions(offline=True, device="cpu")


def ask(model):
    target = open_target(model, OFFLINE)
    images = read_images([PHOTO], ["dog"], fit=target.fit, class_names=target.class_names)
    target.prepare(images.shape)
    assert (target.class_names, images.labels.tolist()) == (NAMES, [1])
    answer = target.predict(images.pixels)
    surrogate = open_surrogate(model, images.shape, OFFLINE)[1]
    np.testing.assert_allclose(surrogate(torch.tensor(images.pixels) / 255), answer, atol=1e-4)
    return answer


def save_timm(folder, **preprocessing):
    import timm

    torch.manual_seed(0)
    net = timm.create_model("test_vit", num_classes=3, img_size=32).eval()
    net.pretrained_cfg |= {"input_size": (3, 32, 32), "mean": (0.2, 0.4, 0.6), "crop_pct": 0.8} | preprocessing
    timm.models.save_for_hf(net, folder, {"label_names": NAMES}, {"img_size": 32}, safe_serialization=True)
    return net(timm.data.create_transform(**timm.data.resolve_model_data_config(net))(PHOTO)[None]).detach()


@pytest.mark.parametrize(
    ("crop_mode", "crop_pct"), [("center", 0.8), ("squash", 0.8), ("border", 0.9), ("center", 1.15)]
)
def test_a_timm_folder_answers_as_timm_does(tmp_path, crop_mode, crop_pct):
    expected = save_timm(tmp_path, crop_mode=crop_mode, crop_pct=crop_pct)
    np.testing.assert_allclose(ask(f"timm:{tmp_path}"), expected, atol=1e-5)


def test_a_run_keeps_the_way_that_its_images_were_resized(tmp_path):
    save_timm(tmp_path / "model", crop_pct=1.15)
    for resumed, by_library in ((None, True), ({"seed": 0}, False), ({"resizing": "by the model's library"}, True)):
        target = open_target(f"timm:{tmp_path}/model", OFFLINE)
        assert bool(Sizing.of(target, None, Pipeline(), Threat(), False, resumed).fit.library) == by_library


def test_a_hub_surrogate_takes_other_sizes_and_grey(tmp_path):
    save_timm(tmp_path)
    images = torch.rand(2, 1, 12, 20, requires_grad=True)
    logits = open_surrogate(f"timm:{tmp_path}", (1, 12, 20), OFFLINE)[1](images)
    assert torch.autograd.grad(logits[:, 0].sum(), images)[0].all()


def test_offline_reads_the_hubs_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match="--offline"):
        open_target("timm:owner/tiny", OFFLINE)
    repository, commit = tmp_path / "models--owner--tiny", "a" * 40
    expected = save_timm(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    np.testing.assert_allclose(ask("timm:owner/tiny"), expected, atol=1e-5)


def test_pickled_weights_are_not_loaded(tmp_path):
    expected = save_timm(tmp_path)
    (tmp_path / "other.pth").write_text("not to be unpickled")
    np.testing.assert_allclose(ask(f"timm:{tmp_path}"), expected, atol=1e-5)
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="no pickled weights"):
        open_target(f"timm:{tmp_path}", OFFLINE)


def test_wordnet_ids_find_imagenet_classes_even_where_names_repeat():
    from timm.data import ImageNetInfo

    names = [description.split(",")[0] for description in ImageNetInfo().label_descriptions()]
    found = read_images([PHOTO] * 3, ["n01443537", "n03710637", "n03710721"], fit=Fit(), class_names=names)
    assert found.labels.tolist() == [1, 638, 639]


def save_transformers(folder, processor="ViTImageProcessor", head=True, **preprocessing):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.ViTConfig(
        image_size=32, patch_size=8, initializer_range=0.3, id2label=dict(enumerate(NAMES)), **sizes
    )
    net = (transformers.ViTForImageClassification if head else transformers.ViTModel)(config).eval()
    processor = getattr(transformers, processor)(**preprocessing)
    net.save_pretrained(folder)
    processor.save_pretrained(folder)
    return net, processor


@pytest.mark.slow
@pytest.mark.parametrize(
    ("processor", "preprocessing"),
    [
        ("ViTImageProcessor", {"size": {"height": 32, "width": 32}, "image_mean": [0.2, 0.4, 0.6]}),
        ("ConvNextImageProcessor", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
        ("DeiTImageProcessor", {"size": {"height": 40, "width": 40}, "crop_size": {"height": 32, "width": 32}}),
        ("LevitImageProcessor", {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}),
        ("PerceiverImageProcessor", {"size": {"height": 32, "width": 32}, "crop_size": {"height": 40, "width": 40}}),
        ("MobileViTImageProcessor", {"size": {"shortest_edge": 38}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
def test_a_transformers_folder_answers_as_transformers_does(tmp_path, processor, preprocessing):
    net, processor = save_transformers(tmp_path, processor, **preprocessing)
    expected = net(**processor(PHOTO, return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(ask(f"hf:{tmp_path}"), expected, atol=1e-3)


@pytest.mark.slow
def test_several_tags_a_backbone_and_remote_code_are_refused(tmp_path):
    save_transformers(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"problem_type": "multi_label_classification"}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="multi-label"):
        open_target(f"hf:{tmp_path}", OFFLINE)
    assert open_target(f"hf:{tmp_path}", ModelOptions(output="dog")).audited_names == ["not dog", "dog"]
    save_transformers(tmp_path, head=False)
    with pytest.raises(InputError, match="no trained image classifier"):
        open_target(f"hf:{tmp_path}", OFFLINE)
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = {"AutoConfig": "own.Config", "AutoModelForImageClassification": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(InputError, match=r"custom code|requires you to execute"):
        open_target(f"hf:{tmp_path}", OFFLINE)
    assert not (tmp_path / "ran").exists()
