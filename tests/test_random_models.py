import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from toys import Toy

import feint
from feint.service import Allowance

IMAGES, LABELS = Toy().images(12)


class Noisy(Toy):
    def __init__(self, spread, output="logits"):
        super().__init__(output=output)
        self.spread, self.rng = spread, np.random.default_rng(0)

    def logits(self, batch):
        return super().logits(batch) + self.rng.normal(0, self.spread, (len(batch), self.classes))


def audit(model, **options):
    attack = "rays" if model.output == "labels" else "square"
    options = {"eps": "40/255", "attack": attack, "budget": 2400, "classes": 4} | options
    return feint.audit(model, IMAGES, LABELS, report_images=False, **options)


@pytest.mark.parametrize("output", ["logits", "labels"])
def test_jitter_is_not_randomness(output):
    model = Noisy(1e-4, output)
    result = audit(model)
    assert (result.data["model"]["random"], result.data["model"]["confirm"]) == (False, None)
    assert 0 < model.count - len(set(model.seen)) <= 16


@pytest.mark.parametrize(("output", "eps"), [("logits", "40/255"), ("labels", "28/255"), ("labels", "min")])
def test_a_random_model_is_noticed_and_its_successes_confirmed(output, eps):
    model = Noisy(0.4, output)
    result = audit(model, eps=eps)
    assert (result.data["model"]["random"], result.data["model"]["confirm"]) == (True, {"k": 4, "n": 5})
    assert model.count == result.queries["total"] <= 2400 and result.complete
    broken = [row for row in result.images if row["status"] == "broken"]
    assert len(broken) >= 6
    for row in broken:
        example = np.asarray(Image.open(result.path / row["file"])).transpose(2, 0, 1)
        assert model.seen.count(hash((example.astype(np.float32) / 255).tobytes())) >= 1 + 4


class Fluky(Toy):
    """Cannot be fooled within a small bound, but one answer in ten is wrong anyway."""

    rng = None

    def __call__(self, batch):
        self.rng = self.rng or np.random.default_rng(2)
        return (super().__call__(batch) + (self.rng.random(len(batch)) < 0.1)) % self.classes


def test_flukes_are_not_successes_and_the_search_goes_on():
    model = Fluky(output="labels")
    result = audit(model, eps="2/255", budget=600, attack=Noise())
    assert result.data["model"]["random"] and result.summary["broken"] == 0
    assert result.summary["held"] == result.summary["attacked"] and 500 < model.count <= 600


class Noise(feint.Attack):
    def run(self, arena):
        rng = arena.rng("noise")
        while len(images := arena.unsolved()):
            change = rng.integers(0, 2, arena.images[images].shape, np.uint8)
            answers = arena.ask(arena.images[images] + change, images)
            assert np.isfinite(arena.best_levels()[images[answers.meet(arena.goals[images], False)]]).all()


def test_confirmations_are_reserved_and_the_cache_is_off():
    allowance = Allowance.of(1000, 12)

    class Twice(feint.Attack):
        def run(self, arena):
            assert arena.remaining == 1000 - 12 - 4 - allowance.resumes - allowance.health - 3 * 12
            for _ in range(2):
                arena.ask(arena.images[:1] ^ 1)

    result = audit(Noisy(0.1), budget=1000, confirm="2/3", attack=Twice())
    assert result.queries["by_stage"]["search"] == 2


def test_a_random_model_is_resumed(tmp_path):
    model = Noisy(0.4)
    first = audit(model, out=tmp_path, budget=300)
    result = audit(model, out=tmp_path, budget=2400)
    assert result.summary["broken"] == 12 >= first.summary["broken"] and model.count == result.queries["total"]


@given(st.integers(1, 10**6), st.integers(0, 10**6))
@settings(derandomize=True)
def test_the_checks_are_few(images, spare):
    allowance = Allowance.of(images + spare, images)
    budget, repeats = images + spare, allowance.clean + allowance.successes
    checks = repeats + allowance.resumes + allowance.health
    assert repeats <= 14 and checks <= spare / 2
    assert checks <= (0.015 if budget >= 8000 else 0.25) * budget
