"""The surrogate-guided search as a named attack."""

from collections.abc import Iterable
from dataclasses import dataclass

from feint.answers import Answers
from feint.arena import Arena
from feint.attacks.base import Attack, Batch
from feint.store import Store
from feint.threat import Pixels, Threat


@dataclass(frozen=True)
class Guided(Attack):
    """Learns surrogates from the pool and from every answer, and lets their gradients steer a search."""

    name = "guided"

    effort: float = 1.0
    backbone: str = "timm/resnet18.a1_in1k"
    focus: bool = True
    reuse: bool = False

    def run(self, arena: Arena) -> None:
        self._guide(arena, ())

    def _guide(self, arena: Arena, answered: Iterable[tuple[Pixels, Answers]], rival: float = 0) -> None:
        # Imported here, so that an audit which cheaper stages finish never waits for torch.
        from feint.attacks.campaign import Campaign
        from feint.attacks.transfer import check_surrogates
        from feint.surrogates.backbones import WeightSource
        from feint.surrogates.learner import Learner
        from feint.surrogates.tensors import seeded

        check_surrogates(arena)
        source = WeightSource.named(self.backbone, arena.offline)
        with seeded(arena.rng("learner")):
            campaign = Campaign(arena, Learner(arena, source, self.effort), reuse=self.reuse, focus=self.focus)
            campaign.remember(answered)
            campaign.run(rival)

    def craft(self, store: Store, threat: Threat, batch: Batch, device: str) -> Pixels:
        from feint.attacks.transfer import craft_on_learnt
        from feint.crafting import Crafter

        return craft_on_learnt(Crafter("auto" if threat.eps is None else "diverse"), store, threat, batch, device)
