"""A new last layer for a network with other classes, fitted to the model's answers by ridge regression."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from feint.arena import Arena
from feint.errors import InputError
from feint.surrogates.ensemble import Ensemble
from feint.surrogates.precision import in_mixed_precision
from feint.surrogates.replay_buffer import Samples
from feint.surrogates.sharing import in_batches
from feint.surrogates.training import MatchLogits

HEAD_IMAGES = 256
_RIDGE = 0.3
"""As a share of the features' mean energy."""
_LABEL_LOGIT = 6
_FEWEST_TO_CALL_CHANCE = 20


@torch.no_grad()
def fit_head(network: nn.Module, samples: Samples, scaled: MatchLogits | None, tick: Callable[[], None]) -> None:
    """Replace the weights of the network's last linear layer."""
    heads = [layer for layer in network.modules() if isinstance(layer, nn.Linear)]
    if not heads:
        raise InputError("a backbone must end in a linear layer, so that it can be given the model's classes")
    head, seen = heads[-1], list[Tensor]()

    def features_of(rows: slice) -> Tensor:
        in_mixed_precision(network, samples.images[rows])
        tick()
        return seen.pop().flatten(1).cpu()

    with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        parts = in_batches(features_of, len(samples.images), samples.images.shape[1:], samples.images.device)
    features = torch.cat(parts).double()
    if scaled and samples.scores is not None:
        wanted = scaled.scale * samples.scores.cpu().double()
    else:
        wanted = _LABEL_LOGIT * functional.one_hot(samples.labels.cpu(), head.out_features).double()
    wanted -= wanted.mean(1, keepdim=True)
    centred = features - features.mean(0)
    gram = centred @ centred.T
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-9)
    weights = centred.T @ torch.linalg.solve(gram, wanted - wanted.mean(0))
    head.weight.copy_(weights.T)
    head.bias.copy_(wanted.mean(0) - features.mean(0) @ weights)


def supplied_surrogates(arena: Arena, device: torch.device) -> list[tuple[nn.Module, bool]]:
    """Each of the user's surrogates with the model's number of classes, and whether it has a head to be fitted."""
    prepared = []
    for place, module in enumerate(arena.surrogates, 1):
        logits = Ensemble([module], [""], device).logits(arena.images[:256])[0]
        if other_classes := logits.shape[1] != arena.classes:
            module = nn.Sequential(module, nn.Linear(logits.shape[1], arena.classes)).to(device)
        else:
            _refuse_chance(place, logits.argmax(1), torch.from_numpy(arena.clean.labels[:256]))
        prepared.append((module, other_classes))
    return prepared


def _refuse_chance(place: int, guesses: Tensor, answers: Tensor) -> None:
    """Chance is the agreement of the same guesses shuffled. With images of one class, nothing can be told."""
    agreement = float((guesses == answers).double().mean())
    chance = float((guesses[:, None] == answers).double().mean())
    varied = float((answers[:, None] == answers).double().mean()) < 0.8
    if len(answers) >= _FEWEST_TO_CALL_CHANCE and varied and agreement < chance + 0.1 * (1 - chance):
        raise InputError(
            f"surrogate {place} agrees with the model on {agreement:.0%} of the images, which is chance. It is given"
            " RGB in [0, 1], so put its normalisation inside it, and check the order of its classes"
        )
