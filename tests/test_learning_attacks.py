"""What the attacks that learn promise beyond the contract."""

import numpy as np
import pytest
from PIL import Image
from toys import Toy

import feint

pytestmark = pytest.mark.usefixtures("no_hub")
EPS = "48/255"


def audit(toy, count=8, **options):
    options = {"pool": toy.images(120, seed=2)[0], "eps": EPS, "budget": 1200, **options}
    return feint.audit(toy, *toy.images(count), **options)


def answers(toy, examples):
    return toy.logits(examples.transpose(0, 3, 1, 2) / 255).argmax(1)


@pytest.mark.parametrize("attack", ["linear-ensemble", "jacobian", "guided", "ddsg", "advgan"])
def test_craft_breaks_new_images_without_a_query(attack, tmp_path):
    toy = Toy()
    result = audit(toy, attack=attack, settings={"rounds": 2} if attack in ("linear-ensemble", "jacobian") else {})
    (images, labels), asked = toy.images(12, seed=5), toy.count
    examples = feint.craft(result, images, out=tmp_path)
    assert toy.count == asked
    assert np.abs(examples.astype(int) - images).max() <= 48
    assert (answers(toy, examples) != labels).mean() > 0.7
    assert np.array_equal(Image.open(tmp_path / "11.png"), examples[11])
    assert {file.suffix for file in (result.path / "learnt").iterdir()} == {".safetensors"}
    with pytest.raises(feint.InputError, match="exists already"):
        feint.craft(result, images, out=tmp_path)


def test_craft_can_change_how_it_crafts_and_nothing_else():
    toy = Toy()
    result, (images, labels) = audit(toy, attack="ddsg", budget=400), toy.images(12, seed=5)
    on_d1 = feint.craft(result, images, labels, settings={"final": "fgsm"})
    assert set(np.unique(np.abs(on_d1.astype(int) - images))) <= {0, 48}
    assert not np.array_equal(on_d1, feint.craft(result, images, labels))
    with pytest.raises(feint.InputError, match="queue had its effect in training"):
        feint.craft(result, images, settings={"queue": 5})


def test_a_run_that_learnt_nothing_cannot_craft():
    toy = Toy()
    with pytest.raises(feint.InputError, match="square learns nothing"):
        feint.craft(audit(toy, attack="square"), toy.images(2)[0])


def test_one_targeted_generator_serves_every_class():
    toy = Toy()
    result = audit(toy, attack="ddsg", target="next", budget=3000)
    images, labels = toy.images(12, seed=5)
    for target in range(4):
        assert (answers(toy, feint.craft(result, images, labels, target=target)) == target).mean() > 0.7


def test_ddsg_can_keep_to_the_salient_share():
    toy = Toy()
    result = audit(toy, attack="ddsg", budget=300, settings={"share": 0.25})
    images, _ = toy.images(4, seed=5)
    changed = (feint.craft(result, images) != images).any(axis=3).sum(axis=(1, 2))
    assert 0 < changed.min() <= changed.max() <= 16


@pytest.mark.parametrize(
    "settings", [{"preset": "cifar10"}, {"final": "pgd"}, {"generator": "dense"}, {"d1": "resnet18", "effort": 0.001}]
)
def test_ddsg_variants_train_and_report_on_d1(settings):
    result = audit(Toy(), attack="ddsg", budget=500, settings=settings)
    assert result.complete
    assert {"generator loss", "D2 loss", "success", "agreement"} <= result.data["curves"]["ddsg"][-1].keys()
    assert len(result.data["surrogates"]) == 1


@pytest.mark.parametrize("attack", ["ddsg", "linear-ensemble", "dast", "guided"])
def test_training_resumes_after_an_outage_without_paying_twice(attack, tmp_path):
    toy = Toy()

    def failing(batch):
        if failing.broken and toy.count > 300:
            raise ConnectionError
        return toy(batch)

    options = {"attack": attack, "pool": toy.images(120, seed=2)[0], "eps": "9/255", "budget": 700, "out": tmp_path}
    failing.broken = True
    with pytest.raises(feint.ModelError):
        feint.audit(failing, *toy.images(8), **options)
    failing.broken = False
    result = feint.audit(failing, *toy.images(8), **options)
    assert result.complete
    assert toy.count == result.queries["total"] - result.queries["uncertain"]
    assert toy.count - len(set(toy.seen)) <= 24


def test_linear_augmentation_grows_linearly_and_jacobian_doubles():
    def added(attack):
        result = audit(Toy(), attack=attack, settings={"initial": 20, "rounds": 3, "tries": 1})
        return np.diff([point["queries"] for point in result.data["curves"]["substitutes"]])

    assert 0 < added("linear-ensemble").max() <= 20
    assert added("jacobian")[-1] > 50


def test_the_papers_success_rate_counts_only_examples_that_fool_the_substitutes():
    result = audit(Toy(), attack="linear-ensemble", eps="none", target="next", settings={"rounds": 2, "substitutes": 2})
    fooled = [row for row in result.images if row["fooled_surrogates"]]
    assert len(result.data["surrogates"]) == 2
    assert result.summary["conditional_success_rate"] == np.mean([row["status"] == "broken" for row in fooled])


def test_a_surrogate_with_other_classes_is_refused():
    with pytest.raises(feint.InputError, match="surrogate 1 has 3 classes"):
        audit(Toy(), attack="transfer", surrogates=[Toy(classes=3).twin()])


def test_auto_trains_nothing_when_a_plain_search_is_enough():
    result = audit(Toy(), budget=8000)
    assert result.success_rate == 1
    assert "learn" not in result.queries["by_stage"]
    assert result.queries["total"] < 1000


def test_auto_needs_about_one_query_an_image_with_a_perfect_surrogate():
    toy = Toy()
    result = audit(toy, 20, surrogates=[toy.twin()], target="next", access="label", budget=200)
    assert result.success_rate == 1
    assert result.queries["total"] < 100


def test_with_queries_to_spare_a_plain_search_finishes_for_a_useless_surrogate():
    toy, stranger = Toy((1, 8, 8), output="labels"), Toy((1, 8, 8), seed=5).twin()
    result = audit(toy, attack="guided", eps="16/255", budget=4000, classes=4, pool=None, surrogates=[stranger])
    assert result.success_rate == 1
    assert "search" in {row["stage"] for row in result.images}


def test_a_labelled_pool_costs_no_queries():
    toy = Toy()
    pool, labels = toy.images(120, seed=2)
    result = audit(toy, attack="guided", pool=pool, pool_labels=labels, access="label", budget=500)
    assert result.data["attacker"]["pool_labels"]
    assert "learn" not in result.queries["by_stage"]
    assert result.success_rate == 1


def test_the_result_says_when_pretrained_weights_were_out_of_reach():
    result = audit(Toy((3, 32, 32)), 2, attack="guided", budget=60, settings={"effort": 0.01})
    assert result.data["attacker"]["pretrained"] == []
    assert result.data["attacker"]["unavailable"] == ["timm/resnet18.a1_in1k"]


def test_a_model_that_resists_gets_a_third_surrogate_and_the_run_can_be_extended(tmp_path, monkeypatch):
    import safetensors.torch
    import timm

    safetensors.torch.save_file(timm.create_model("resnet18").state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr("feint.surrogates.learner._KNOWS_CLEAN_IMAGES", 2)
    monkeypatch.setattr("feint.surrogates.learner._USEFUL", 0)
    toy, settings = Toy((3, 24, 24)), {"effort": 0.002, "backbone": str(tmp_path)}
    for budget in (400, 440):
        result = audit(toy, 4, attack="guided", eps="2/255", budget=budget, settings=settings, out=tmp_path / "run")
        assert [surrogate["name"] for surrogate in result.data["surrogates"]] == ["small", "backbone", "coarse"]
        assert len(result.data["curves"]["surrogates"]) == 3


@pytest.mark.parametrize("reply", ["top two", "one-hot", "rounded"])
@pytest.mark.parametrize("target", [None, "next"])
def test_auto_copes_with_poor_scores_and_no_pool(reply, target):
    toy = Toy(classes=6)

    def model(batch):
        odds = np.exp(toy(batch))
        shares = odds / odds.sum(axis=1, keepdims=True)
        if reply == "top two":
            return np.where(shares >= np.sort(shares)[:, -2:-1], shares, 0)
        return np.eye(6)[shares.argmax(1)] if reply == "one-hot" else shares.round(2)

    assert feint.audit(model, *toy.images(12), eps=EPS, target=target, budget=1200).success_rate >= 0.9


def test_auto_with_a_thousand_classes_and_one_image():
    toy = Toy(classes=1000)
    assert feint.audit(toy, *toy.images(1), eps="20/255", attack="guided", budget=200).success_rate == 1


@pytest.mark.parametrize("access", ["label", "scores"])
def test_eps_min_comes_near_the_true_distance(access):
    toy = Toy()
    images, labels = toy.images(4)
    result = audit(toy, 4, eps="min", access=access, budget=1600)
    logits = toy.logits(images.transpose(0, 3, 1, 2) / 255)
    for row, label, own in zip(result.images, labels, logits, strict=True):
        reach = np.abs(toy.patterns - toy.patterns[label]).sum(axis=(1, 2, 3)) * 60 / toy.patterns[0].size
        least = min((own[label] - own[other]) / reach[other] for other in range(4) if other != label)
        assert least <= row["distance"] < 1.3 * least
