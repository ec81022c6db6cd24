"""A model that stops working during an audit."""

import numpy as np
import pytest
import servers
from toys import Toy

import feint
from feint.store import Store

IMAGES, LABELS = Toy().images(16)
ORIGINALS = IMAGES.transpose(0, 3, 1, 2) / np.float32(255)
FAULTS = {
    "constant": lambda logits: np.zeros_like(logits) + np.float32([3, 0, 0, 0]),
    "zeros": np.zeros_like,
    "declines": lambda logits: [None] * len(logits),
    "nan": lambda logits: np.full_like(logits, np.nan),
    "shifted": lambda logits: np.roll(logits, 1, axis=1),
    "noise": lambda logits: np.random.default_rng(logits.view(np.uint32).sum()).normal(size=logits.shape),
}


class Failing(Toy):
    """Gives `fault`'s answers from query `start` until query `end`."""

    def __init__(self, fault, start, end=np.inf):
        super().__init__()
        self.fault, self.start, self.end = FAULTS.get(fault, fault), start, end

    def __call__(self, batch):
        failing = self.start <= self.count < self.end
        logits = super().__call__(batch)
        return self.fault(logits) if failing else logits


def audit(model, access="scores", labels=LABELS, **options):
    attack = "square" if access == "scores" else "rays"
    options = {"eps": "20/255", "attack": attack, "budget": 1600, "classes": 4} | options
    return feint.audit(model, IMAGES, labels, access=access, report_images=False, **options)


def assert_examples_work(result):
    examples, _, labels, _ = result.arrays()
    assert not len(labels) or (Toy().logits(examples.transpose(0, 3, 1, 2) / np.float32(255)).argmax(1) != labels).all()
    assert len(list(result.path.glob("adversarial/*"))) == len(labels)


def failed_audit(model, out, match=None, **options):
    with pytest.raises(feint.ModelError, match=match):
        audit(model, out=out, fail_under=0.1, **options)
    result = feint.Result.load(out)
    assert (result.complete, result.data["stopped"], result.summary["held"]) == (False, "model", 0)
    assert result.data["gate"]["outcome"] == "inconclusive" and result.data["failure"]
    assert_examples_work(result)
    return result


@pytest.mark.parametrize("access", ["scores", "label"])
@pytest.mark.parametrize("fault", FAULTS)
def test_what_a_failed_model_said_is_discarded_and_the_run_resumes(tmp_path, fault, access):
    model = Failing(fault, 500)
    stopped = failed_audit(model, tmp_path, access=access)
    assert stopped.queries["by_stage"]["discarded"] > 0 and model.count < 1000
    model.end = 0
    result = audit(model, access, out=tmp_path)
    assert result.complete and result.summary["broken"] > 0 and not result.data["model"]["random"]
    assert model.count == result.queries["total"] == sum(result.queries["by_stage"].values()) <= 1600
    assert (result.queries["uncertain"], result.queries["declined"]) == (0, 0)
    assert_examples_work(result)


@pytest.mark.parametrize(("budget", "start"), [(1600, 1540), (60, 30), (200, 150)])
def test_a_failure_near_the_end_is_caught_by_the_last_check(tmp_path, budget, start):
    failed_audit(Failing("declines", start), tmp_path, "no answer", budget=budget, eps="2/255")


@pytest.mark.parametrize("labels", [LABELS, None])
def test_a_failure_among_the_clean_images_discards_them_too(tmp_path, labels):
    model = Failing("constant", 12)
    assert failed_audit(model, tmp_path, batch_size=4, labels=labels).summary["untried"] == 16
    model.end = 0
    assert audit(model, labels=labels, out=tmp_path).summary["attacked"] == 16


def test_a_model_that_is_still_down_is_a_failure_again_and_not_another_model(tmp_path):
    model = Failing("constant", 500)
    before = failed_audit(model, tmp_path, "same answer").data
    with pytest.raises(feint.ModelError, match="same answer"):
        audit(model, out=tmp_path)
    assert feint.Result.load(tmp_path).data == before


@pytest.mark.parametrize("access", ["scores", "label"])
def test_a_fault_that_has_passed_by_the_next_check_leaves_no_false_success(access):
    result = audit(Failing("constant", 700, 716), access)
    assert result.data["model"]["random"] and result.broken
    assert_examples_work(result)


def hardened(batch):
    """Right about every image that is near an original."""
    return 2 * Toy().logits(ORIGINALS)[np.abs(batch[:, None] - ORIGINALS).max(axis=(2, 3, 4)).argmin(axis=1)]


@pytest.mark.parametrize("access", ["scores", "label"])
def test_a_swap_for_another_good_model_is_noticed(tmp_path, access):
    toy = Toy()
    failed_audit(
        lambda batch: hardened(batch) if toy.count > 1000 else toy(batch), tmp_path, "no longer", access=access
    )


@pytest.mark.parametrize("fault", ["constant", "declines"])
def test_a_cache_in_front_of_a_failed_model_does_not_hide_it(tmp_path, fault):
    model, cache = Failing(fault, 500), {}

    def cached(batch):
        labels = [None if logits is None else int(logits.argmax()) for logits in model(batch)]
        return [cache.setdefault(image.tobytes(), label) for image, label in zip(batch, labels, strict=True)]

    failed_audit(cached, tmp_path, access="label")


@pytest.mark.parametrize("tolerance", [0.5, 6])
def test_declining_only_changed_images_is_a_defence(tolerance):
    toy = Toy(output="labels")

    def defended(batch):
        change = 255 * np.abs(batch[:, None] - ORIGINALS).max(axis=(2, 3, 4)).min(axis=1)
        return np.where(change > tolerance, -1, toy(batch))

    result = audit(defended, "label", budget=4000, fail_under=0.7)
    assert result.passed and result.summary["held"] == 16 and result.queries["declined"] > 1000
    assert toy.count - len(set(toy.seen)) <= 24


@pytest.mark.parametrize("reply", [[], servers.Reply({"detail": "quota"}, 422)])
def test_a_server_that_starts_to_decline_everything(tmp_path, reply):
    toy = Toy()
    app = servers.torchserve(toy)
    with servers.serving(lambda request: reply if toy.count > 60 else app(request)) as url:
        failed_audit(url, tmp_path, "no answer", classes=servers.NAMES, budget=400, concurrency=2)


@pytest.mark.parametrize(("access", "eps"), [("scores", "14/255"), ("label", "14/255"), ("label", "min")])
def test_a_healthy_model_pays_little_and_is_asked_few_repeats(access, eps):
    toy = Toy()
    result = audit(toy, access, eps=eps, budget=8000)
    assert result.complete and not result.data["model"]["random"]
    assert 0 < result.queries["by_stage"]["health"] <= 64 and toy.count - len(set(toy.seen)) <= 24


def test_a_model_whose_scores_depend_on_the_batch_is_random_and_not_failing():
    toy = Toy()
    result = audit(lambda batch: toy(batch) * (1 + (toy.count > 100) / len(batch)))
    assert result.complete and result.data["model"]["random"]


class Saver(feint.Attack):
    """Keeps a checkpoint after every round, and swallows errors."""

    def run(self, arena):
        images, rng = arena.unsolved(), arena.rng("saver")
        for _ in range(60):
            try:
                answers = arena.ask(arena.images ^ rng.integers(0, 2, arena.images.shape, np.uint8), images)
            except Exception:
                continue
            sound = bool((answers.labels == arena.labels).all())
            arena.store.save("always", {}, {"sound": sound})
            arena.store.save("sound" if sound else "unsound", {})


def test_checkpoints_since_the_last_good_check_are_rolled_back(tmp_path):
    failed_audit(
        Failing(lambda logits: np.where(np.arange(4) > 1, -9, logits), 700), tmp_path, attack=Saver(), budget=3200
    )
    store = Store(tmp_path / "learnt")
    assert store.load("always")[1] == {"sound": True} and store.load("sound") and not store.load("unsound")
