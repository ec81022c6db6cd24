import shutil

import numpy as np
import pytest
import servers
import toys
from made_up_runs import Guess, toy_audit

import feint
from feint import InputError, Result
from feint.auditing.verify import verify
from feint.runs import write_png


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    result = toy_audit(tmp_path_factory.mktemp("run"))
    assert len(result.broken) >= 6
    return result


def retrained(result, on_examples):
    """The toy with a new answer for these examples, by id. It reads their right labels from the run."""
    examples, _, labels, ids = result.arrays()
    known = {
        example.tobytes(): on_examples(name, label) for example, label, name in zip(examples, labels, ids, strict=True)
    }

    def model(batch):
        pixels = np.rint(batch * 255).astype(np.uint8).transpose(0, 2, 3, 1)
        answers = [known.get(image.tobytes()) for image in pixels]
        usual = toys.Toy().logits(batch).argmax(1)
        return np.array([label if answer is None else answer for answer, label in zip(answers, usual, strict=True)])

    return model


def outcomes(verification):
    return {check.outcome for check in verification.examples}


def test_every_example_works_on_the_audited_model_and_the_run_is_untouched(run):
    def contents():
        return {file: file.read_bytes() for file in run.path.rglob("*") if file.is_file()}

    before, toy = contents(), toys.Toy()
    found = verify(run.path, toy)
    assert [(check.id, check.outcome, check.answer, check.distance) for check in found.examples] == [
        (row["id"], "works", row["answer"], row["distance"]) for row in run.broken
    ]
    assert found.queries == toy.count == 2 * len(run.broken)
    assert contents() == before


def test_says_which_examples_a_new_release_fixed(run):
    fixed = [row["id"] for row in run.broken[:2]]
    found = verify(run, retrained(run, lambda name, label: label if name in fixed else None))
    assert [check.id for check in found.examples if check.outcome == "fixed"] == fixed
    assert found.unfixed_share == pytest.approx(1 - 2 / len(run.broken))


@pytest.mark.parametrize(
    ("model", "outcome"),
    [(lambda batch: np.full((len(batch), 4), np.nan), "invalid"), (lambda batch: np.full(len(batch), -1), "wrong")],
)
def test_a_model_that_never_answers_has_fixed_nothing(run, model, outcome):
    found = verify(run, model)
    assert (outcomes(found), found.unfixed_share) == ({outcome}, 1)


def test_the_right_label_from_a_model_that_misses_the_original_is_no_fix(run):
    on_examples, originals = retrained(run, lambda _, label: label), run.arrays().originals.transpose(0, 3, 1, 2)

    def backwards(batch):
        clean = (np.rint(batch * 255)[:, None] == originals).all(axis=(2, 3, 4)).any(axis=1)
        return (on_examples(batch) + clean) % 4

    found = verify(run, backwards)
    assert (outcomes(found), found.unfixed_share) == ({"wrong"}, 1)


def test_declining_only_the_examples_is_a_fix(run):
    assert outcomes(verify(run, retrained(run, lambda *_: -1))) == {"fixed"}


def test_missing_the_target_for_another_wrong_class_is_no_fix():
    result = toy_audit(target="next")
    assert outcomes(verify(result, toys.Toy())) == {"works"}
    assert outcomes(verify(result, retrained(result, lambda _, label: (label + 2) % 4))) == {"wrong"}


def test_a_picture_beyond_the_bound_is_altered_whatever_the_result_says(run, tmp_path):
    copy = Result.load(shutil.copytree(run.path, tmp_path / "run"))
    far, same, *_ = copy.broken
    write_png(copy.path / far["file"], copy.picture(far["original"]) + 41)
    far["distance"] = 41 / 255
    write_png(copy.path / same["file"], copy.picture(same["original"]))
    found = verify(copy, toys.Toy())
    assert [check[1::4] for check in found.examples[:2]] == [("altered", 41 / 255), ("altered", 0)]
    assert found.counts["altered"] == 2


def test_a_change_outside_the_mask_is_altered(tmp_path):
    result = toy_audit(tmp_path, mask=np.arange(64).reshape(8, 8) > 0)
    row = result.broken[0]
    example = result.picture(row["file"]).copy()
    example[0, 0, 0] += 1
    write_png(tmp_path / row["file"], example)
    assert [check.id for check in verify(result, toys.Toy()).examples if check.outcome == "altered"] == [row["id"]]
    shutil.rmtree(tmp_path / "learnt")
    with pytest.raises(InputError, match="lacks the mask"):
        verify(result, toys.Toy())


def test_a_missing_picture_is_named_before_any_query(run, tmp_path):
    copy, toy = shutil.copytree(run.path, tmp_path / "run"), toys.Toy()
    (copy / run.broken[-1]["file"]).unlink()
    with pytest.raises(InputError, match="lacks its file"):
        verify(copy, toy)
    assert toy.count == 0


def test_the_model_is_fed_as_in_the_run_unless_told_otherwise():
    toy = toys.Toy()

    def wants_levels(batch):
        return toy(batch / 255)

    result = feint.audit(wants_levels, *toy.images(8), attack=Guess(), eps="40/255", budget=400, scale=255)
    for found, inherited in ((verify(result, wants_levels), {"scale": 255}), (verify(result, toy, scale=1), {})):
        assert (outcomes(found), found.inherited) == ({"works"}, inherited)
        assert all(check.original_correct for check in found.examples)


@pytest.mark.parametrize(("fooled", "outcome"), [(4, "works"), (3, "wrong"), (1, "fixed")])
def test_a_random_model_is_asked_as_often_as_in_the_audit(run, fooled, outcome):
    random = Result(run.path, run.data | {"model": run.data["model"] | {"random": True, "confirm": {"k": 4, "n": 5}}})
    calls = iter([toys.Toy(output="labels")] * (1 + fooled) + [retrained(run, lambda _, label: label)] * (5 - fooled))
    found = verify(random, lambda batch: next(calls)(batch))
    assert (outcomes(found), found.queries) == ({outcome}, 6 * len(run.broken))


def test_a_server_is_asked_with_the_options_of_an_audit(run, monkeypatch):
    monkeypatch.setenv("KEY", "secret")
    app, keys = servers.oip(toys.Toy()), set()
    with servers.serving(lambda request: keys.add(request.headers["X-Key"]) or app(request)) as url:
        found = verify(run, f"{url}/v2/models/m/infer", headers={"X-Key": "KEY"}, concurrency=2)
    assert (outcomes(found), keys) == ({"works"}, {"secret"})


def test_a_model_that_answers_with_names_is_read_by_the_names_of_the_run():
    names, toy = list("dcba"), toys.Toy(output="labels")
    result = toy_audit(classes=names)
    found = verify(result, lambda batch: [names[label] for label in toy(batch)])
    assert [check.answer for check in found.examples] == [row["answer"] for row in result.broken]


def test_a_run_without_examples_asks_nothing():
    toy = toys.Toy()
    found = verify(toy_audit(eps="1/255", budget=20), toy)
    assert (found.examples, found.unfixed_share, toy.count) == ([], None, 0)
