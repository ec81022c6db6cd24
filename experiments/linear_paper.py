"""The experiments of the paper on linear augmentation and ensemble training."""

from collections.abc import Iterator
from dataclasses import replace

from experiments.experiment import Experiment
from experiments.scales import Scaled

ARCHITECTURES = "abcde"
# The target, the initial images, the cap on queries (a tenth of the target's training set) and κ.
_SETTINGS = {"mnist": ("mnist_c", 600, 6000, 3), "gtsrb": ("gtsrb_cnn", 300, 3920, 10)}
_FGSM = {"eps": 0.2}
_CARLINI_WAGNER = {"norm": "l2", "eps": "none", "target": "next"}
_CHOICE_EFFORTS = {"mnist": 0.05, "gtsrb": 0.3}
"""Low enough that `restart` gets hardly more arithmetic than the others."""
_CHOICES = {
    "usual": {},
    "loss": {"direction": "loss"},
    "unsigned": {"signed": False},
    "restart": {"restart": True},
    "probabilities": {"match": "probabilities"},
    "fixed-step": {"step": 0.4, "warp": 0},
    "published": {"step": 0.4, "warp": 0, "match": "probabilities", "optimiser": "sgd"},
}
"""What the paper leaves unknown, one at a time, and then all that it does say."""


def _experiment(name: str, data: str, threat: dict, attack: str, effort: float = 1, **settings: object) -> Experiment:
    target, initial, cap, confidence = _SETTINGS[data]
    bounded = threat is _FGSM
    settings |= {"initial": Scaled(16, initial, initial), "effort": Scaled(0.0002, effort, effort)}
    settings |= {"method": "fgsm"} if bounded else {"steps": Scaled(1, 30, 100), "confidence": confidence}
    images = Scaled(4, 200, 1000) if bounded else Scaled(4, 100, 1000)
    queries = Scaled(60, cap + images.cpu, cap + images.full)
    options = {**threat, "attack": attack, "settings": settings}
    return Experiment(f"linear-{data}-{name}", target, queries, options, images, pool=Scaled(16, initial, initial))


def _on(data: str) -> Iterator[Experiment]:
    yield replace(_experiment("jacobian-fgsm", data, _FGSM, "jacobian"), timed_rounds=True)
    yield _experiment("jacobian-cw", data, _CARLINI_WAGNER, "jacobian")
    for letter in ARCHITECTURES:
        alone = _experiment(f"{letter}-fgsm", data, _FGSM, "linear-ensemble", architectures=letter)
        yield replace(alone, timed_rounds=letter == "a")
    for count in range(1, len(ARCHITECTURES) + 1):
        together = _experiment(f"{count}-cw", data, _CARLINI_WAGNER, "linear-ensemble", substitutes=count)
        yield replace(together, pictured=True)
    for name, settings in _CHOICES.items():
        brief = {"substitutes": 1, "passes": 5, "effort": _CHOICE_EFFORTS[data], **settings}
        yield _experiment(f"{name}-cw", data, _CARLINI_WAGNER, "linear-ensemble", **brief)
    reference = _experiment("auto", data, _CARLINI_WAGNER, "auto")
    yield replace(reference, options={**_CARLINI_WAGNER, "settings": {"effort": Scaled(0.0001, 1.0, 1.0)}})
    reference = _experiment("auto-bounded", data, _FGSM, "auto")
    yield replace(reference, options={**_FGSM, "settings": {"effort": Scaled(0.0001, 1.0, 1.0)}})


EXPERIMENTS = [experiment for data in _SETTINGS for experiment in _on(data)]
