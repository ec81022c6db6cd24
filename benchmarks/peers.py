"""Other libraries' attacks, set on some of a trial's images, with their defaults but no limit on steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from strength_cases import Model, Trial

from feint.search.square import SHARES
from feint.threat import WHITE, Floats

_ENDLESS = 10**6


@dataclass(frozen=True)
class Peer:
    """`attack(model, trial, rows)` attacks those of the trial's images."""

    package: str
    attack: Callable[[Model, Trial, slice], None]
    norms: tuple[str, ...] = ("linf", "l2")
    access: str = "label"


def _images(trial: Trial, rows: slice) -> Floats:
    return trial.images[rows] / np.float32(WHITE)


def _starts(trial: Trial, rows: slice) -> Floats | None:
    """The start point that feint takes too: the nearest audited image that meets the goal."""
    starts = []
    for image, goal in zip(_images(trial, rows), trial.goals[rows], strict=True):
        others = trial.images[(trial.labels == goal) == trial.case.targeted] / np.float32(WHITE)
        if not len(others):
            return None
        starts.append(others[np.square(others - image).sum(axis=(1, 2, 3)).argmin()])
    return np.stack(starts)


def _as_module(model: Model) -> Any:
    import torch

    class Module(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            # torchattacks finds the device from a parameter.
            self.anchor = torch.nn.Parameter(torch.zeros(()))

        def forward(self, batch: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(model(batch.numpy()))

    return Module()


def torchattacks_one_pixel(model: Model, trial: Trial, rows: slice) -> None:
    import torch
    import torchattacks

    attack = torchattacks.OnePixel(_as_module(model), pixels=int(trial.case.threat.radius), steps=_ENDLESS)
    attack(torch.from_numpy(_images(trial, rows)), torch.from_numpy(trial.goals[rows]))


def torchattacks_square(model: Model, trial: Trial, rows: slice, **settings: float) -> None:
    import torch
    import torchattacks

    norm, eps = {"linf": "Linf", "l2": "L2"}[trial.case.norm], trial.case.threat.radius / WHITE
    attack = torchattacks.Square(
        _as_module(model), norm=norm, eps=eps, n_restarts=_ENDLESS, seed=rows.start or 0, **settings
    )
    if trial.case.targeted:
        attack.set_mode_targeted_by_label(quiet=True)
    attack(torch.from_numpy(_images(trial, rows)), torch.from_numpy(trial.goals[rows]))


def art_hopskipjump(model: Model, trial: Trial, rows: slice) -> None:
    """It takes images one after another, so with several it has its default number of steps."""
    from art.attacks.evasion import HopSkipJump
    from art.estimators.classification import BlackBoxClassifier

    classifier = BlackBoxClassifier(model, trial.images.shape[1:], trial.classes, clip_values=(0, 1))
    norm = np.inf if trial.case.norm == "linf" else 2
    steps = {"max_iter": _ENDLESS} if len(trial.goals[rows]) == 1 else {}
    attack = HopSkipJump(classifier, targeted=trial.case.targeted, norm=norm, verbose=False, **steps)
    attack.generate(_images(trial, rows), trial.goals[rows], x_adv_init=_starts(trial, rows))


def foolbox_attack(model: Model, trial: Trial, rows: slice, *, boundary: bool) -> None:
    import foolbox

    if boundary:
        attack = foolbox.attacks.BoundaryAttack(steps=_ENDLESS)
    else:
        attack = foolbox.attacks.HopSkipJumpAttack(steps=_ENDLESS, constraint=trial.case.norm)
    criterion = foolbox.TargetedMisclassification if trial.case.targeted else foolbox.Misclassification
    wrapped = foolbox.NumPyModel(model, bounds=(0, 1))
    attack.run(wrapped, _images(trial, rows), criterion(trial.goals[rows]), starting_points=_starts(trial, rows))


PEERS = {
    "torchattacks-square": Peer("torchattacks", torchattacks_square, access="scores"),
    "torchattacks-square-tuned": Peer(
        "torchattacks", partial(torchattacks_square, p_init=SHARES["linf"]), norms=("linf",), access="scores"
    ),
    "torchattacks-onepixel": Peer("torchattacks", torchattacks_one_pixel, norms=("l0",), access="scores"),
    "art-hopskipjump": Peer("adversarial-robustness-toolbox", art_hopskipjump),
    "foolbox-hopskipjump": Peer("foolbox", partial(foolbox_attack, boundary=False)),
    "foolbox-boundary": Peer("foolbox", partial(foolbox_attack, boundary=True), norms=("l2",)),
}
