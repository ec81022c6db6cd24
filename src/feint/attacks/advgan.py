"""AdvGAN in its black-box form."""

from dataclasses import dataclass

from feint.arena import Arena
from feint.attacks.generative import GenerativeAttack
from feint.generators.curriculum import Curriculum
from feint.generators.game import Rules
from feint.generators.losses import GeneratorLoss
from feint.generators.networks import Design
from feint.surrogates.training import match_labels, match_probabilities
from feint.threat import WHITE


@dataclass(frozen=True)
class AdvGan(GenerativeAttack):
    """Trains a generator against a substitute that is distilled all along from its latest examples."""

    name = "advgan"

    generator: Design = "advgan"
    queue: int = 1024
    realism: float = 0.1
    length: float = 0.1

    def rules(self, arena: Arena, curriculum: Curriculum) -> Rules:
        values = arena.images[0].size if arena.threat.norm == "linf" else 1
        allowed = 0.7 * arena.threat.radius / WHITE * values**0.5
        loss = GeneratorLoss(realism=self.realism, hinge=1, length=self.length, allowed_length=allowed)
        fit = match_labels if arena.clean.scores is None else match_probabilities
        return Rules.fitted(loss, fit, curriculum, refined=False)
