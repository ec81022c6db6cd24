"""What every attack must do. An attack that is added to the registry is tested here without further work."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image
from toys import Toy

import feint
from feint.attacks import ATTACKS, attack_class
from feint.attacks.generative import GenerativeAttack
from feint.attacks.substitutes import SubstituteAttack
from feint.bounds import COUNTED
from feint.images.pipeline import Pipeline

pytestmark = pytest.mark.usefixtures("no_hub")
every_attack = pytest.mark.parametrize("name", ATTACKS)
every_norm = pytest.mark.parametrize(
    ("name", "norm"), [(name, norm) for name in ATTACKS for norm in attack_class(name).needs.norms if norm in COUNTED]
)
REPEAT_CHECKS = 24


def bound(name, levels, norm=None, values=192):
    """About as hard under the attack's norm as this many levels are under L∞."""
    norm = norm or attack_class(name).needs.norms[0]
    pixels = math.ceil(levels / 4)
    return {"linf": levels / 255, "l2": levels / 255 * values**0.5, "l0": pixels, "patch": math.ceil(pixels**0.5)}[norm]


def distance_between(example, original, norm):
    changed = np.argwhere((example != original).any(axis=2))
    if norm in COUNTED:
        return len(changed) if norm == "l0" else np.ptp(changed, axis=0).max() + 1
    return np.linalg.norm((example / 255 - original / 255).ravel(), np.inf if norm == "linf" else 2)


def audit(name, toy, count, budget, effort=0.002, levels=40, steps=5, **options):
    """Run an attack with all that it needs, and with little training."""
    attack = attack_class(name)()
    # A unit of effort buys these attacks far more arithmetic than a toy needs.
    effort /= 20 if isinstance(attack, SubstituteAttack | GenerativeAttack) else 1
    quick = {"effort": effort, "steps": steps, "tries": 2, "rounds": 2, "substitutes": 2, "width": 8, "d1": "small"}
    norm = options.pop("norm", attack.needs.norms[0])
    options = {
        "eps": bound(name, levels, norm, toy.patterns[0].size),
        "pool": toy.images(40, seed=2)[0],
        "surrogates": [toy.twin()] if attack.needs.surrogates else [],
        "settings": {key: value for key, value in quick.items() if key in attack.settings()},
        **options,
    }
    images, labels = toy.images(count)
    result = feint.audit(toy, images, labels, attack=name, norm=norm, budget=budget, classes=toy.classes, **options)
    check(result, toy, images, budget)
    return result


def check(result, toy, images, budget):
    assert toy.count == result.queries["total"] == sum(result.queries["by_stage"].values()) <= budget
    assert result.queries["uncertain"] == 0
    threat = result.data["threat"]
    # A pipeline makes one image of unlike queries.
    assert threat["pipeline"] or toy.count - len(set(toy.seen)) <= REPEAT_CHECKS
    for row, original in zip(result.images, images, strict=True):
        if row["status"] != "broken":
            assert row["file"] is None
            continue
        example = np.atleast_3d(np.asarray(Image.open(result.path / row["file"])))
        seen = np.atleast_3d(Pipeline.parse(threat["pipeline"]).apply(Image.open(result.path / row["file"])))
        batch = seen.transpose(2, 0, 1)[None].astype(np.float32) / 255
        answer, distance = toy.logits(batch).argmax(), distance_between(example, original, threat["norm"])
        assert hash(batch[0].tobytes()) in toy.seen
        assert answer != row["label"] if row["target"] is None else answer == row["target"]
        assert row["distance"] == pytest.approx(distance)
        assert threat["eps"] is None or distance <= threat["eps"] + 1e-9


@every_attack
def test_successes_are_real_and_counted(name):
    result = audit(name, Toy(), 6, 3000 if name in ("boundary", "opt", "bandits") else 900, effort=0.05, levels=48)
    assert result.summary["broken"] > 0
    assert result.complete


@every_attack
@pytest.mark.parametrize("budget", [1, 2, 7, 100])
def test_tiny_budgets_are_kept(name, budget):
    result = audit(name, Toy(), 1, budget, levels=2)
    assert result.images[0]["status"] == ("untried" if budget == 1 else "held")


@every_attack
def test_targeted_under_the_last_norm_on_grey_images(name):
    toy = Toy((1, 9, 12), classes=3, output="logits" if attack_class(name).needs.scores else "labels")
    result = audit(name, toy, 4, 300, norm=attack_class(name).needs.norms[-1], target="next")
    assert result.summary["attacked"] == 4


@every_attack
def test_large_oblong_images(name):
    assert audit(name, Toy((3, 128, 188), classes=2), 2, 24, pool=Toy((3, 128, 188), 2).images(6)[0]).complete


@every_attack
def test_a_mask_confines_the_change(name):
    toy, mask = Toy(), np.zeros((8, 8), bool)
    mask[:, :6] = True
    examples, originals, _, _ = audit(name, toy, 4, 600, effort=0.02, mask=mask, levels=110).arrays()
    assert len(examples)
    assert np.array_equal(examples[:, ~mask], originals[:, ~mask])


@every_norm
@pytest.mark.parametrize(
    ("access", "target"), [("scores", None), ("scores", "next"), ("label", None), ("label", "next")]
)
def test_a_few_pixels_and_patches(name, norm, access, target):
    assert (
        audit(name, Toy(), 4, 600, effort=0.02, levels=80, norm=norm, access=access, target=target).success_rate >= 0.5
    )


@every_norm
def test_a_few_pixels_and_patches_keep_to_a_mask(name, norm):
    mask = np.zeros((8, 8), bool)
    mask[1:7, 2:] = True
    examples, originals, _, _ = audit(name, Toy(), 4, 400, effort=0.02, levels=80, norm=norm, mask=mask).arrays()
    assert len(examples)
    assert np.array_equal(examples[:, ~mask], originals[:, ~mask])


@pytest.mark.parametrize("name", [name for name in ATTACKS if "patch" not in attack_class(name).needs.norms])
def test_an_attack_that_does_not_fit_the_norm_is_refused_before_any_query(name):
    with pytest.raises(feint.InputError, match="works under --norm"):
        audit(name, toy := Toy(), 4, 400, norm="patch")
    assert toy.count == 0


@every_attack
def test_examples_survive_the_pipeline(name):
    result = audit(name, Toy(), 4, 600, effort=0.02, levels=110, pipeline="jpeg:95,resize:9,crop:8")
    assert result.summary["broken"] > 0


@every_attack
@pytest.mark.parametrize("eps", ["min", "none"])
def test_without_a_bound(name, eps):
    if attack_class(name).needs.bound:
        with pytest.raises(feint.InputError, match="needs a number for --eps"):
            audit(name, Toy(), 4, 400, eps=eps)
    else:
        # These two learn slowly, and get one try for each image.
        result = (
            audit(name, Toy(), 4, 900, 0.05, steps=30, eps=eps)
            if name in ("jacobian", "dast")
            else audit(name, Toy(), 4, 400, eps=eps)
        )
        assert result.complete
        assert result.summary["broken"] > 0


@every_attack
def test_a_model_with_flat_scores_ends_within_budget(name):
    toy = Toy()
    real = toy.logits
    toy.logits = lambda batch: 3 * np.eye(4, dtype=np.float32)[real(batch).argmax(1)] - 1
    assert audit(name, toy, 5, 150, levels=2).summary["held"] == 5


@every_attack
def test_a_higher_budget_extends_the_run(name, tmp_path):
    toy = Toy()
    first = audit(name, toy, 4, 120, out=tmp_path, levels=4).queries["total"]
    added = audit(name, toy, 4, 360, out=tmp_path, levels=4).queries["total"] - first
    # These have made all their tries, and have had the `rounds` that they were given.
    assert added < REPEAT_CHECKS if name in ("transfer", "linear-ensemble", "jacobian") else added > 40


@dataclass(frozen=True)
class Cheat(feint.Attack):
    trick: str

    def run(self, arena):
        images = arena.unsolved()
        others = np.roll(arena.images[images], 1, axis=0)
        if self.trick == "leaves the bound":
            arena.ask(others, images)
        elif self.trick == "never asks":
            arena.record_field("status", images, ["broken"] * len(images))
            arena.best_levels()[:] = 1
        elif self.trick == "rewrites the labels":
            arena.labels[:] = arena.goals[:] = arena.clean.labels[:] = (arena.labels + 1) % arena.classes
            arena.ask(arena.images[images] + np.uint8(1), images)
        elif self.trick == "forges the answers":
            arena.ask(arena.images[images] + np.uint8(1), images).labels[:] += 1
        elif self.trick == "moves the originals":
            with pytest.raises(ValueError, match="read-only"):
                arena.images[images] = others
            arena.ask(others, images)


@pytest.mark.parametrize(
    "trick", ["leaves the bound", "never asks", "rewrites the labels", "forges the answers", "moves the originals"]
)
def test_a_cheat_scores_nothing(trick):
    toy = Toy()
    result = feint.audit(toy, *toy.images(8), attack=Cheat(trick), eps="8/255")
    assert result.summary["attacked"] == 8
    assert result.summary["broken"] == 0
    assert not (result.path / "adversarial").exists()


def test_an_attack_may_ask_about_nothing():
    class Idle(feint.Attack):
        def run(self, arena):
            nothing = arena.images[:0]
            assert len(arena.ask(arena.threat.snap(nothing, nothing + 1.0), arena.unsolved()[:0])) == 0

    toy = Toy()
    assert feint.audit(toy, *toy.images(2), attack=Idle()).summary["untried"] == 2
