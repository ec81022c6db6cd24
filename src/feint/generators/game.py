"""Algorithm 3 of DDSG-GAN: a generator, a surrogate discriminator D1 and a realism discriminator D2."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor, nn

from feint.arena import Arena
from feint.generators.losses import GeneratorLoss, critic_loss
from feint.generators.networks import forget_statistics
from feint.generators.perturber import Perturber
from feint.generators.schedule import Schedule
from feint.surrogates import Lessons
from feint.surrogates.augment import mirror, shift
from feint.surrogates.lessons import Lesson
from feint.surrogates.soften import follow
from feint.surrogates.tensors import to_pixels
from feint.surrogates.training import BATCH, Fit, Optimiser, Trainer, augmented

_OWN_TARGET_SHARE = 0.75


@dataclass(frozen=True)
class Rules:
    """`clean_weight` and `queue_weight` are β1 and β2. `refined` turns on feint's additions to the algorithm."""

    loss: Callable[[int], GeneratorLoss]
    fit: Fit
    optimiser: Optimiser
    generator_rate: float
    d1_rate: float
    d2_rate: float
    clean_weight: float
    queue_weight: float
    refined: bool
    mirrored: bool = False


@dataclass
class Game:
    """`guide` is the D1 that the generator plays against: a softened running mean of it, when refined."""

    arena: Arena
    perturber: Perturber
    d1: nn.Module
    critic: nn.Module
    clean: Lessons
    queue: Lessons
    rules: Rules
    schedule: Schedule
    spare: Callable[[], int]
    """The queries that training may still use."""

    @property
    def guide(self) -> nn.Module:
        return self.perturber.surrogate.members[0]

    def warm_up(self) -> None:
        if self.schedule.warm_up:
            trainer, tick = Trainer(self.d1, self.rules.optimiser), self.arena.ticker("pre-training D1")
            trainer.train(self._clean_lesson, self.rules.fit, self.schedule.warm_up, 0.01, tick)
        follow(self.guide, self.d1, 1)

    def play(self, epoch: int) -> dict[str, float]:
        """One epoch. Optimisers start afresh, so that a resumed epoch asks the same questions again, for free."""
        rules, schedule = self.rules, self.schedule
        maker, d1 = Trainer(self.perturber.generator, rules.optimiser), Trainer(self.d1, rules.optimiser)
        critic, loss = Trainer(self.critic, "adam"), rules.loss(epoch)
        log: dict[str, list[float]] = defaultdict(list)
        forget_statistics(self.perturber.generator)
        for step in range(schedule.steps):
            pace, lesson = schedule.pace(epoch, step), self._clean_lesson(BATCH)
            images, goals = lesson.images, self._goals(lesson.labels)
            examples = self.perturber.bounded(images, maker.forward(images, self.perturber.conditions(goals)))
            if schedule.asks_in(epoch) and (count := min(schedule.asked, self.spare())):
                log["success"].append(self._ask(images[:count], examples[:count].detach(), goals[:count]))
            if int((step + 1) * schedule.d1_share) > int(step * schedule.d1_share):
                log["D1 loss"].append(self._train_d1(d1, rules.d1_rate * pace**0.5))
            verdicts = None
            if loss.realism:
                judged = critic_loss(critic.forward(images), critic.forward(examples.detach()))
                log["D2 loss"].append(critic.descend(judged, rules.d2_rate))
                verdicts = self.critic(examples)
            logits = self.guide(self._view(examples))
            total = loss(logits, verdicts, examples - images, goals, self.arena.threat.targeted)
            log["generator loss"].append(maker.descend(total, rules.generator_rate * pace))
            self.arena.tick(f"epoch {epoch} of {schedule.epochs}")
        return {name: fmean(values) for name, values in log.items()}

    def _clean_lesson(self, count: int) -> Lesson:
        lesson = self.clean.sample(count)
        return augmented(lesson, mirrored=self.rules.mirrored) if self.rules.refined else lesson

    def _view(self, examples: Tensor) -> Tensor:
        if not self.rules.refined:
            return examples
        return shift(mirror(examples) if self.rules.mirrored else examples)

    def _goals(self, labels: Tensor) -> Tensor:
        """Mostly the targets that this audit sets for images of the same class, and otherwise any other class."""
        arena = self.arena
        if not arena.threat.targeted:
            return labels
        own_labels, own_goals = (torch.tensor(known, device=labels.device) for known in (arena.labels, arena.goals))
        alike = labels[:, None] == own_labels[None]
        picks = (alike + torch.rand(alike.shape, device=labels.device) / 2).argmax(1)
        own = alike.any(1) & (torch.rand(len(labels), device=labels.device) < _OWN_TARGET_SHARE)
        return torch.where(
            own, own_goals[picks], (labels + torch.randint_like(labels, 1, arena.classes)) % arena.classes
        )

    def _ask(self, images: Tensor, examples: Tensor, goals: Tensor) -> float:
        """Queue the model's answers, and return the share of the unscaled examples that met their goal."""
        whole = len(images)
        if self.rules.refined:
            # Examples that all fail, or all work, do not show D1 where the boundary is.
            whole = max(1, whole // 4)
            scales = torch.empty_like(images[whole:, :1, :1, :1]).uniform_(0.4, 1.3)
            examples = torch.cat([examples[:whole], torch.lerp(images[whole:], examples[whole:], scales)])
        pixels = to_pixels(examples)
        answers = self.arena.ask(pixels, stage="learn")
        self.queue.add(pixels, answers)
        return float(answers[:whole].meet(goals[:whole].cpu().numpy(), self.arena.threat.targeted).mean())

    def _train_d1(self, trainer: Trainer, rate: float) -> float:
        """Equation 7. The weights set the batch's make-up, which has the same expected gradient and costs half."""
        rules = self.rules
        share = rules.queue_weight / (rules.clean_weight + rules.queue_weight)
        queued = min(len(self.queue), round(BATCH * share))
        lesson = self._clean_lesson(BATCH - queued)
        loss = trainer.step(lesson + self.queue.sample(queued) if queued else lesson, rules.fit, rate)
        follow(self.guide, self.d1, 0.1 if rules.refined else 1)
        return loss
