"""What every attack must do. An attack that is added to the registry is tested here without further work."""

from dataclasses import dataclass

import numpy as np
import pytest
from PIL import Image
from toys import Toy

import feint
from feint.attacks import ATTACKS, attack_class

pytestmark = pytest.mark.usefixtures("no_hub")
every_attack = pytest.mark.parametrize("name", ATTACKS)
REPEAT_CHECKS = 24


def audit(name, toy, count, budget, effort=0.002, **options):
    """Run an attack with all that it needs, and with little training."""
    attack = attack_class(name)()
    quick = {"effort": effort, "steps": 5, "tries": 2, "rounds": 2, "substitutes": 2}
    norm = options.pop("norm", attack.needs.norms[0])
    options = {
        "eps": "40/255" if norm == "linf" else 40 / 255 * toy.patterns[0].size ** 0.5,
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
    assert toy.count - len(set(toy.seen)) <= REPEAT_CHECKS
    threat = result.data["threat"]
    for row, original in zip(result.images, images, strict=True):
        if row["status"] != "broken":
            assert row["file"] is None
            continue
        example = np.atleast_3d(np.asarray(Image.open(result.path / row["file"])))
        batch = example.transpose(2, 0, 1)[None].astype(np.float32) / 255
        answer = toy.logits(batch).argmax()
        distance = np.linalg.norm((example / 255 - original / 255).ravel(), np.inf if threat["norm"] == "linf" else 2)
        assert hash(batch[0].tobytes()) in toy.seen
        assert answer != row["label"] if row["target"] is None else answer == row["target"]
        assert row["distance"] == pytest.approx(distance)
        assert threat["eps"] is None or distance <= threat["eps"] + 1e-9


@every_attack
def test_successes_are_real_and_counted(name):
    result = audit(
        name,
        Toy(),
        6,
        3000 if name in ("boundary", "opt", "bandits") else 900,
        effort=0.05,
        eps="48/255" if "linf" in attack_class(name).needs.norms else 2.6,
    )
    assert result.summary["broken"] > 0
    assert result.complete


@every_attack
@pytest.mark.parametrize("budget", [1, 2, 7, 100])
def test_tiny_budgets_are_kept(name, budget):
    result = audit(name, Toy(), 1, budget, eps=0.01)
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
    result = audit(name, toy, 4, 300, mask=mask, eps="90/255" if "linf" in attack_class(name).needs.norms else 5)
    examples, originals, _, _ = result.arrays()
    assert np.array_equal(examples[:, ~mask], originals[:, ~mask])


@every_attack
@pytest.mark.parametrize("eps", ["min", "none"])
def test_without_a_bound(name, eps):
    if attack_class(name).needs.bound:
        with pytest.raises(feint.InputError, match="needs a number for --eps"):
            audit(name, Toy(), 4, 400, eps=eps)
    else:
        assert audit(name, Toy(), 4, 400, eps=eps).complete


@every_attack
def test_a_constant_model_ends_within_budget(name):
    toy = Toy()
    toy.logits = lambda batch: np.tile(np.float32([3, 0, 0, 0]), (len(batch), 1))
    summary = audit(name, toy, 5, 150).summary
    assert (summary["broken"], summary["held"], summary["misclassified"]) == (0, 2, 3)


@every_attack
def test_a_higher_budget_extends_the_run(name, tmp_path):
    toy = Toy()
    first = audit(name, toy, 4, 120, out=tmp_path, eps=0.04).queries["total"]
    assert audit(name, toy, 4, 360, out=tmp_path, eps=0.04).queries["total"] >= first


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
