"""Pipelines, JPEG uploads, and photographs at their own sizes."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from servers import Reply, serving
from torchvision import transforms
from toys import Toy

import feint
from feint.answers import Answers
from feint.auditing.resolution import find_view
from feint.images.photos import Photos
from feint.images.pipeline import Pipeline

pytestmark = pytest.mark.usefixtures("no_hub")
SIZES = [(120, 90), (90, 120), (100, 100), (301, 75)]
sides = st.integers(1, 60)


def save_photos(folder, sizes=SIZES):
    """The toy's images, enlarged into the middle of grey photographs."""
    for at, (size, image, label) in enumerate(zip(sizes, *Toy().images(len(sizes)), strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        ImageOps.pad(Image.fromarray(image), size, Image.Resampling.NEAREST, "grey").save(folder / f"{label}/{at}.png")
    return folder


def classify(picture):
    return Toy().logits(np.asarray(picture.convert("RGB")).transpose(2, 0, 1)[None] / 255)[0]


def jpeg_service(uploads):
    def app(request):
        if not request.body.startswith(b"\xff\xd8"):
            return Reply({}, 415)
        uploads.append(request.body)
        return classify(ImageOps.fit(Image.open(io.BytesIO(request.body)), (8, 8))).tolist()

    return app


def change(folder, result, row, key="file"):
    return np.asarray(Image.open(result.path / row[key]), int) - np.asarray(Image.open(folder / row["id"]))


@given(sides, sides, sides, sides)
def test_resizing_and_cropping_are_torchvisions(width, height, resize, crop):
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))
    ours, theirs = (
        Pipeline.parse(f"resize:{resize},crop:{crop}"),
        [transforms.Resize(resize), transforms.CenterCrop(crop)],
    )
    assert np.array_equal(ours.apply(image), transforms.Compose(theirs)(image))
    assert ours.size_after((height, width)) == (crop, crop)


@pytest.mark.parametrize("written", ["jpeg", "jpeg:0", "jpeg:101", "resize:0", "blur:3", "crop:8,", "resize:9999x9999"])
def test_a_wrong_pipeline_is_refused(written):
    with pytest.raises(feint.InputError, match="--pipeline"):
        feint.audit(Toy(), *Toy().images(2), pipeline=written)


def test_a_jpeg_only_service_gets_photographs_of_their_own_sizes_and_the_run_keeps_the_uploads(tmp_path):
    photos, uploads = save_photos(tmp_path / "photos"), []
    with serving(jpeg_service(uploads)) as url:
        options = {"classes": 4, "eps": "40/255", "out": tmp_path / "run", "budget": 800}
        with pytest.raises(feint.FeintError, match="--upload jpeg:90"):
            feint.audit(url, photos, **options)
        result = feint.audit(url, photos, upload="jpeg:90", **options)
        assert len(uploads) == result.queries["total"]
        assert {Image.open(io.BytesIO(upload)).size for upload in uploads} == set(SIZES)
        assert result.data["data"]["view"] != "resize:100x100"
        assert result.success_rate == 1
        for row in result.images:
            assert np.abs(change(photos, result, row)).max() == round(255 * row["distance"]) <= 40
            assert (result.path / row["upload"]).read_bytes() in uploads
        again = feint.audit(url, photos, upload="jpeg:90", **options)
        assert again.images == result.images
        assert feint.verify(result, url).counts["works"] == 4
        with pytest.raises(feint.InputError, match="different --upload"):
            feint.audit(url, photos, upload="jpeg:80", **options)
    with pytest.raises(feint.InputError, match="differ in size"):
        result.arrays()


@pytest.mark.parametrize("sizes", [SIZES, [(9, 9)] * 4], ids=["mixed", "alike"])
def test_both_kinds_of_example_survive_a_local_pipeline(tmp_path, sizes):
    photos, written = save_photos(tmp_path / "photos", sizes), "jpeg:90,resize:9,crop:8"
    result = feint.audit(Toy().twin(), photos, eps="50/255", pipeline=written, surrogates=[Toy().twin()], budget=200)
    assert result.success_rate == 1
    for row in result.images:
        for key in ("file", "white_box_file"):
            assert np.abs(change(photos, result, row, key)).max() <= 50
            assert classify(Pipeline.parse(written).apply(Image.open(result.path / row[key]))).argmax() != row["label"]
    verified = feint.verify(result, Toy())
    assert (verified.counts["works"], verified.inherited["pipeline"]) == (4, written)


def test_verify_shows_which_examples_a_pipeline_undoes():
    def falls_to_stripes(batch):
        striped = np.abs(np.diff(batch, axis=3)).mean((1, 2, 3)) > 0.15
        return np.where(striped[:, None], -Toy().logits(batch), Toy().logits(batch))

    result = feint.audit(falls_to_stripes, *Toy().images(4), eps="30/255", access="label", settings={"learn": False})
    assert feint.verify(result, falls_to_stripes).counts["works"] == 4
    assert feint.verify(result, falls_to_stripes, pipeline="resize:4,resize:8").counts["fixed"] >= 3


def test_copies_of_one_photograph_are_each_broken_on_their_own(tmp_path):
    photos = save_photos(tmp_path / "photos")
    twin = np.array(Image.open(photos / "3/3.png"))
    twin[:, :20] = 0
    Image.fromarray(twin).save(photos / "3/twin.png")
    result = feint.audit(Toy(), photos, eps="50/255", pipeline="resize:8,crop:8", attack="square", budget=1000)
    assert result.success_rate == 1
    assert all(np.abs(change(photos, result, row)).max() <= 50 for row in result.images)


def test_a_run_on_photographs_crafts_at_their_own_sizes(tmp_path):
    photos = save_photos(tmp_path / "photos")
    result = feint.audit(Toy(), photos, eps="50/255", pipeline="resize:8,crop:8", pool=photos, attack="guided")
    feint.craft(result, photos, out=tmp_path / "crafted")
    assert Image.open(tmp_path / "crafted/3/3.png.png").size == SIZES[3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pipeline": "resize:8"}, "end it with crop"),
        ({"pipeline": "resize:8,crop:8", "norm": "l2", "eps": 1}, "only under --norm linf"),
        ({"upload": "jpeg:90", "size": 8}, "use --pipeline jpeg"),
        ({"upload": "gif"}, "--upload is png"),
    ],
)
def test_what_cannot_work_is_refused_before_any_query(tmp_path, options, message):
    with pytest.raises(feint.InputError, match=message):
        feint.audit(toy := Toy(), save_photos(tmp_path), **options)
    assert toy.count == 0


@pytest.mark.parametrize("side", [32, 96, 160, 224])
@pytest.mark.parametrize("method", [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC])
@pytest.mark.parametrize("crops", [False, True])
def test_the_resolution_and_the_crop_are_found_from_the_scores(side, method, crops):
    rng = np.random.default_rng(side)
    weights = rng.standard_normal((3 * side * side, 10))
    pictures = [Image.fromarray(rng.integers(60, 200, (6, 8, 3), np.uint8)).resize((640, 480)) for _ in range(3)]

    def ask(batch):
        sent = (Image.fromarray(pixels.transpose(1, 2, 0)) for pixels in batch)
        seen = [
            ImageOps.fit(image, (side, side), method) if crops else image.resize((side, side), method) for image in sent
        ]
        scores = np.abs(np.diff(np.array(seen, float), axis=1, prepend=0)).reshape(len(batch), -1) @ weights
        return Answers(scores.argmax(1), scores)

    view = find_view(Photos([(picture, "") for picture in pictures], [(480, 640)] * 3, 3), ask)
    assert ("crop" in str(view)) == crops
    assert view.size_after((480, 640)) == (side, side)
