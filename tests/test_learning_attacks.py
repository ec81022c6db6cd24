"""What the attacks that learn promise beyond the contract."""

import json
from itertools import pairwise

import numpy as np
import pytest
import torch
from PIL import Image
from toys import Toy

import feint
from feint.attacks import surrogate_strategies
from feint.store import Store
from feint.surrogates.public import list_backbones

pytestmark = pytest.mark.usefixtures("no_hub")
EPS = "48/255"
SMALL_PLAYERS = {"width": 8, "d1": "small", "effort": 0.0003}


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
    result, (images, labels) = audit(toy, attack="ddsg", budget=400, settings=SMALL_PLAYERS), toy.images(12, seed=5)
    on_d1 = feint.craft(result, images, labels, settings={"final": "fgsm"})
    assert set(np.unique(np.abs(on_d1.astype(int) - images))) <= {0, 48}
    assert not np.array_equal(on_d1, feint.craft(result, images, labels))
    with pytest.raises(feint.InputError, match="queue had its effect in training"):
        feint.craft(result, images, settings={"queue": 5})


@pytest.mark.parametrize("bound", [{"eps": "26/255"}, {"norm": "l2", "eps": 1.2}])
def test_steps_on_d1_finish_what_a_poor_generator_began(bound):
    toy = Toy()
    result = audit(toy, attack="ddsg", target="next", settings=SMALL_PLAYERS | {"width": 1}, **bound)
    (images, labels), asked = toy.images(24, seed=5), toy.count
    refined, once = (feint.craft(result, images, labels, settings=settings) for settings in ({}, {"steps": 0}))
    assert toy.count == asked
    assert np.array_equal(refined, feint.craft(result, images, labels))
    successes = [(answers(toy, examples) == (labels + 1) % 4).mean() for examples in (refined, once)]
    assert successes[0] > max(0.7, successes[1])


@pytest.mark.parametrize(("attack", "settings"), [("ddsg", {"preset": "cifar10"}), ("advgan", {})])
def test_the_papers_generators_make_an_example_in_one_pass(attack, settings):
    toy = Toy()
    result, images = audit(toy, attack=attack, budget=300, settings=SMALL_PLAYERS | settings), toy.images(4, seed=5)[0]
    assert np.array_equal(feint.craft(result, images), feint.craft(result, images, settings={"steps": 0}))
    assert not np.array_equal(feint.craft(result, images), feint.craft(result, images, settings={"steps": 3}))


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


def test_a_generator_of_another_width_resumes_and_crafts(tmp_path):
    toy, options = Toy(), {"attack": "ddsg", "eps": "10/255", "out": tmp_path / "run"}
    for budget in (200, 400):
        result = audit(toy, budget=budget, settings={"width": 8, "effort": 0.0005}, **options)
    weights = Store(result.path / "learnt").load("generator")[0]
    assert len(weights["generator.fine.0.0.weight"]) == 8
    images, _ = toy.images(4, seed=5)
    assert 0 < np.abs(feint.craft(result, images).astype(int) - images).max() <= 10


@pytest.mark.parametrize("preset", ["fitted", "cifar10"])
def test_only_the_fitted_generator_departs_from_the_papers_layers(preset):
    toy = Toy()
    result = audit(toy, attack="ddsg", budget=300, settings=SMALL_PLAYERS | {"preset": preset})
    weights = Store(result.path / "learnt").load("generator")[0]
    assert any(".factors." in name for name in weights) == (preset == "fitted")
    assert len(feint.craft(result, toy.images(1, seed=5)[0])) == 1


def test_a_preset_clips_its_output_unless_an_earlier_release_trained_it():
    toy = Toy()
    result = audit(toy, attack="ddsg", eps="4/255", budget=300, settings=SMALL_PLAYERS | {"preset": "cifar10"})
    images, store = toy.images(8, seed=5)[0], Store(result.path / "learnt")

    def share_at_the_bound():
        return (np.abs(feint.craft(result, images).astype(int) - images) == 4).mean()

    assert share_at_the_bound() > 0.8
    weights, facts = store.load("generator")
    store.save("generator", weights, {name: fact for name, fact in facts.items() if name != "clipped"})
    assert share_at_the_bound() < 0.2


def test_ddsg_can_keep_to_the_salient_share():
    toy = Toy()
    result = audit(toy, attack="ddsg", budget=300, settings=SMALL_PLAYERS | {"share": 0.25})
    images, _ = toy.images(4, seed=5)
    changed = (feint.craft(result, images) != images).any(axis=3).sum(axis=(1, 2))
    assert 0 < changed.min() <= changed.max() <= 16


@pytest.mark.parametrize(
    "settings", [{"preset": "cifar10"}, {"final": "pgd"}, {"generator": "dense"}, {"d1": "resnet18", "effort": 0.001}]
)
def test_ddsg_variants_train_and_report_on_d1(settings):
    result = audit(Toy(), attack="ddsg", budget=500, settings=SMALL_PLAYERS | settings)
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
    options["settings"] = {"ddsg": SMALL_PLAYERS, "linear-ensemble": {"substitutes": 2}}.get(attack, {})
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


@pytest.mark.parametrize("attack", ["transfer", "auto"])
def test_a_surrogate_with_other_classes_gets_a_new_head(attack):
    toy = Toy()
    features = torch.nn.Sequential(toy.twin(), torch.nn.Linear(4, 9))
    settings = {"patterns": False, "search": False} if attack == "auto" else {}
    result = audit(toy, 20, attack=attack, surrogates=[features], pool=None, target="next", settings=settings)
    assert result.data["surrogates"][0]["agreement"] == 1
    assert result.success_rate == 1
    assert result.queries["total"] < 200


@pytest.mark.parametrize("attack", ["transfer", "auto"])
def test_a_surrogate_at_chance_is_refused(attack):
    blind = Toy().twin()
    blind[1].bias.data[0] += 1000
    with pytest.raises(feint.InputError, match=r"agrees with the model on 25% .* normalisation"):
        audit(Toy(), 24, attack=attack, surrogates=[blind])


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


def test_with_queries_to_spare_a_useless_surrogate_does_no_harm():
    toy, stranger = Toy((1, 8, 8), output="labels"), Toy((1, 8, 8), seed=5).twin()
    result = audit(toy, eps="16/255", budget=4000, classes=4, pool=None, surrogates=[stranger])
    assert result.success_rate == 1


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


def test_dast_starts_a_pretrained_substitute_from_the_backbone(tmp_path):
    save_backbone(tmp_path / "weights", "resnet18", 0)
    toy, settings = Toy((3, 32, 32)), {"architecture": "backbone", "steps": 1, "tries": 1}
    with pytest.raises(feint.InputError, match="out of reach"):
        audit(toy, 2, attack="dast", budget=8, settings=settings)
    result = audit(toy, 2, attack="dast", budget=8, settings=settings | {"backbone": str(tmp_path / "weights")})
    assert result.data["attacker"]["pretrained"] == [str(tmp_path / "weights")]


@pytest.mark.slow
def test_a_wave_that_fools_the_model_is_kept_for_craft():
    def upset_by_texture(batch):
        is_rough = (
            np.abs(np.diff(batch, axis=2)).mean((1, 2, 3)) + np.abs(np.diff(batch, axis=3)).mean((1, 2, 3)) > 0.04
        )
        return ((batch.mean((1, 2, 3)) > 0.5) ^ is_rough).astype(int)

    images = np.random.default_rng(0).integers(20, 236, (48, 1, 1, 3), np.uint8).repeat(16, 1).repeat(16, 2)
    settings = {"d1": "backbone", "backbone": "none", "width": 8, "effort": 0.01, "steps": 2}
    options = {"attack": "ddsg", "eps": "8/255", "budget": 2400, "classes": 2, "settings": settings}
    result = feint.audit(upset_by_texture, images[:8], pool=images[8:], **options)
    assert Store(result.path / "learnt").load("generator")[1]["from wave"]
    before, after = (
        upset_by_texture(each.transpose(0, 3, 1, 2) / 255) for each in (images, feint.craft(result, images))
    )
    assert (before != after).mean() > 0.7


def save_backbone(folder, name, seed):
    import safetensors.torch
    import timm

    torch.manual_seed(seed)
    network = timm.create_model(name).eval()
    folder.mkdir()
    safetensors.torch.save_file(network.state_dict(), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": name}))
    return network


def test_the_models_parent_is_found_among_the_backbones_and_can_be_withheld(tmp_path):
    parent = save_backbone(tmp_path / "parent", "test_convnext", 0)
    save_backbone(tmp_path / "stranger", "test_convnext2", 1)
    images = np.kron(np.random.default_rng(0).integers(256, size=(80, 8, 8, 3)), np.ones((1, 8, 8, 1))).astype(np.uint8)

    def features(batch):
        with torch.no_grad():
            return parent(torch.tensor(batch, dtype=torch.float32) * 2 - 1)[:, :3].numpy()

    clean = features(images.transpose(0, 3, 1, 2) / 255)

    def attacker(budget=700, **settings):
        settings |= {"backbone": f"{tmp_path / 'parent'},{tmp_path / 'stranger'}", "effort": 0.001}
        options = {"pool": images[16:], "eps": "1/255", "budget": budget, "attack": "guided", "settings": settings}
        return feint.audit(lambda batch: (features(batch) - clean.mean(0)) / clean.std(0), images[:16], **options).data

    result = attacker()
    assert result["attacker"]["resembles"] == "test_convnext"
    assert (
        max(result["surrogates"], key=lambda surrogate: surrogate["weight"])["name"].partition(",")[0]
        == "test_convnext"
    )
    assert len(attacker(budget=90)["attacker"]["pretrained"]) == 2
    assert attacker(exclude="test_convnext")["attacker"]["pretrained"] == [str(tmp_path / "stranger")]


def test_a_withheld_backbone_gives_way_to_its_sibling_and_a_wrong_name_is_refused():
    names = [backbone.name for backbone in list_backbones("auto", "convnext_atto, resnet18", offline=True)]
    assert "convnext_pico.d1_in1k" in names
    assert not any(name.startswith(("convnext_atto", "resnet18")) for name in names)
    with pytest.raises(feint.InputError, match="not the name of a timm model"):
        audit(Toy(), settings={"exclude": "resnet81"})


def test_every_slice_of_time_makes_progress(tmp_path):
    toy, states = Toy(), []
    audit(toy, attack="guided", eps="5/255", budget=100, out=tmp_path)
    for _ in range(6):
        result = audit(toy, attack="guided", eps="5/255", budget=3000, out=tmp_path, max_time=0)
        checks = sum(result.queries["by_stage"].get(stage, 0) for stage in ("check", "health", "confirm"))
        states.append((result.queries["total"] - checks, Store(tmp_path / "learnt").load("arithmetic")[1]["used"]))
    assert result.data["stopped"] == "time"
    assert all(earlier < later for earlier, later in pairwise(states))


@pytest.mark.parametrize(("each", "measured"), [(30, False), (150, True)])
def test_a_failed_transfer_is_measured_only_when_queries_are_plentiful(each, measured, monkeypatch):
    calls, measure = [], surrogate_strategies.offer_and_measure

    def spy(case, state, *rest):
        calls.append(state.has_point)
        return measure(case, state, *rest)

    monkeypatch.setattr(surrogate_strategies, "offer_and_measure", spy)
    result = audit(Toy(), attack="guided", access="label", eps="1/255", budget=8 * each, settings={"effort": 0.0002})
    assert result.queries["by_stage"]["transfer"] > 0
    assert (False in calls) == measured


def test_guided_steps_use_the_surrogates_when_transfer_is_off():
    result = audit(Toy(), attack="guided", access="label", eps="2/255", budget=400, settings={"transfer": False})
    assert "transfer" not in result.queries["by_stage"]
    assert result.queries["by_stage"]["guided"] > 0


def test_settings_that_leave_nothing_to_begin_a_search_are_refused():
    with pytest.raises(feint.InputError, match="one of transfer, guided, and all are off"):
        audit(Toy(), attack="guided", settings={"transfer": False, "guided": False})


def test_without_pretrained_weights_a_surrogate_with_relus_joins_the_smooth_ones():
    names = [surrogate["name"] for surrogate in audit(Toy(), attack="guided", budget=200).data["surrogates"]]
    assert names == ["smooth", "dense", "small"]


def test_the_result_names_the_version_and_the_strategies():
    attack = audit(Toy(), budget=40, settings={"reuse": False}).data["attack"]
    assert attack["version"] == 6
    assert attack["strategies"] == [
        "patterns",
        "search",
        "learn",
        "transfer",
        "guided",
        "gabor",
        "evolution",
        "frequencies",
    ]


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
    result = audit(toy, 4, eps="min", access=access, budget=1600, settings={"effort": 0.0002})
    logits = toy.logits(images.transpose(0, 3, 1, 2) / 255)
    for row, label, own in zip(result.images, labels, logits, strict=True):
        reach = np.abs(toy.patterns - toy.patterns[label]).sum(axis=(1, 2, 3)) * 60 / toy.patterns[0].size
        least = min((own[label] - own[other]) / reach[other] for other in range(4) if other != label)
        assert least <= row["distance"] < 1.3 * least
