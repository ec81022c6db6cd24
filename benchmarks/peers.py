"""Other libraries' attacks, each set on one image. They run with their defaults, and with no limit on steps."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from strength_cases import Model, Trial

from feint.search.square import SHARES
from feint.threat import WHITE, Floats

_ENDLESS = 10**6


@dataclass(frozen=True)
class Peer:
    """`attack(model, trial, row)` attacks one of the trial's images."""

    package: str
    attack: Callable[[Model, Trial, int], None]
    norms: tuple[str, ...] = ("linf", "l2")
    access: str = "label"


def _image(trial: Trial, row: int) -> Floats:
    return trial.images[row : row + 1] / np.float32(WHITE)


def _start(trial: Trial, row: int) -> Floats | None:
    """The start point that feint takes too: the nearest audited image that meets the goal."""
    others = trial.images[(trial.labels == trial.goals[row]) == trial.case.targeted] / np.float32(WHITE)
    if not len(others):
        return None
    return others[None, np.square(others - _image(trial, row)).sum(axis=(1, 2, 3)).argmin()]


def _torchattacks_square(model: Model, trial: Trial, row: int, **settings: float) -> None:
    import torch
    import torchattacks

    class Module(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            # torchattacks finds the device from a parameter.
            self.anchor = torch.nn.Parameter(torch.zeros(()))

        def forward(self, batch: torch.Tensor) -> torch.Tensor:
            return torch.from_numpy(model(batch.numpy()))

    norm, eps = {"linf": "Linf", "l2": "L2"}[trial.case.norm], trial.case.threat.radius / WHITE
    attack = torchattacks.Square(Module(), norm=norm, eps=eps, n_restarts=_ENDLESS, seed=row, **settings)
    if trial.case.targeted:
        attack.set_mode_targeted_by_label(quiet=True)
    attack(torch.from_numpy(_image(trial, row)), torch.from_numpy(trial.goals[row : row + 1]))


def _art_hopskipjump(model: Model, trial: Trial, row: int) -> None:
    from art.attacks.evasion import HopSkipJump
    from art.estimators.classification import BlackBoxClassifier

    classifier = BlackBoxClassifier(model, trial.images.shape[1:], trial.classes, clip_values=(0, 1))
    norm = np.inf if trial.case.norm == "linf" else 2
    attack = HopSkipJump(classifier, targeted=trial.case.targeted, norm=norm, max_iter=_ENDLESS, verbose=False)
    attack.generate(_image(trial, row), trial.goals[row : row + 1], x_adv_init=_start(trial, row))


def _foolbox(model: Model, trial: Trial, row: int, *, boundary: bool) -> None:
    import foolbox

    if boundary:
        attack = foolbox.attacks.BoundaryAttack(steps=_ENDLESS)
    else:
        attack = foolbox.attacks.HopSkipJumpAttack(steps=_ENDLESS, constraint=trial.case.norm)
    criterion = foolbox.TargetedMisclassification if trial.case.targeted else foolbox.Misclassification
    wrapped = foolbox.NumPyModel(model, bounds=(0, 1))
    attack.run(wrapped, _image(trial, row), criterion(trial.goals[row : row + 1]), starting_points=_start(trial, row))


PEERS = {
    "torchattacks-square": Peer("torchattacks", _torchattacks_square, access="scores"),
    "torchattacks-square-tuned": Peer(
        "torchattacks", partial(_torchattacks_square, p_init=SHARES["linf"]), norms=("linf",), access="scores"
    ),
    "art-hopskipjump": Peer("adversarial-robustness-toolbox", _art_hopskipjump),
    "foolbox-hopskipjump": Peer("foolbox", partial(_foolbox, boundary=False)),
    "foolbox-boundary": Peer("foolbox", partial(_foolbox, boundary=True), norms=("l2",)),
}
