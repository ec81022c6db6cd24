"""Algorithm 3 of DDSG-GAN: a generator, a surrogate discriminator D1 and a realism discriminator D2."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from feint.arena import Arena
from feint.crafting import Ball
from feint.crafting.losses import log_odds
from feint.generators.curriculum import Curriculum
from feint.generators.losses import GeneratorLoss, critic_loss, saturation
from feint.generators.networks import average_statistics
from feint.generators.perturber import Perturber
from feint.generators.prioritised_replay import PrioritisedReplay
from feint.generators.probes import Attempts, near_boundary
from feint.generators.schedule import Schedule
from feint.surrogates.augment import warp
from feint.surrogates.precision import MixedPrecision
from feint.surrogates.replay_buffer import Samples
from feint.surrogates.sharing import across_ranks, whole_gradient
from feint.surrogates.soften import update_average
from feint.surrogates.tensors import to_pixels
from feint.surrogates.training import Fit, Optimiser, Trainer, augmented, mean_of, one_cycle
from feint.waves import Wave, strongest_wave

_OWN_TARGET_SHARE = 0.9
_SATURATION_WEIGHT = 0.05
_USEFUL_WAVE, _IMITATION_STEPS = 0.3, 150
_PLAIN_QUERY_SHARE = 1 / 8
"""When refined, of the queries that are the generator's examples as they are. They measure its success."""
_CRITIC_SHARE = 1 / 4
"""When refined, of each batch that D2 sees. It needs no more to tell examples from originals."""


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
    warm_up_rate: float = 0.01

    @classmethod
    def fitted(cls, loss: GeneratorLoss, fit: Fit, curriculum: Curriculum, *, refined: bool) -> Rules:
        """One loss throughout, with Muon at feint's own rates."""
        rates = 0.045, curriculum.rate, 1e-4
        queue_weight = curriculum.queue_weight if refined else 1
        return cls(lambda _: loss, fit, "muon", *rates, 1, queue_weight, refined, curriculum.warm_up_rate)


@dataclass
class Game:
    """`guide` is the D1 that the generator plays against: a running mean of it, when refined."""

    arena: Arena
    perturber: Perturber
    d1: nn.Module
    critic: nn.Module
    clean: PrioritisedReplay
    queue: PrioritisedReplay
    rules: Rules
    schedule: Schedule
    spare: Callable[[], int]
    """The queries that training may still use."""

    @property
    def guide(self) -> nn.Module:
        return self.perturber.surrogate.members[0]

    @cached_property
    def _audited(self) -> Tensor:
        return torch.tensor(np.stack([self.arena.labels, self.arena.goals]), device=self.clean.buffer.device)

    def warm_up(self, wave_queries: int) -> None:
        """Pre-train D1. If `wave_queries` find a wave that fools the model, D1 and the generator start from it too."""
        start = self._find_wave(wave_queries) if wave_queries else None
        if self.schedule.warm_up:
            trainer, tick = Trainer(self.d1, self.rules.optimiser), self.arena.ticker("pre-training D1")
            draw = self._clean_samples if start is None else self._mixed_samples
            trainer.train(
                draw, self.rules.fit, self.schedule.warm_up, self.rules.warm_up_rate, tick, self.schedule.batch
            )
        update_average(self.guide, self.d1, 1)
        if start is not None:
            self._imitate(start)
            self.perturber = replace(self.perturber, from_wave=True)

    def _find_wave(self, queries: int) -> Tensor | None:
        threat, shape = self.arena.threat, self.arena.images.shape[1:]

        def count_fooled(wave: Wave, count: int) -> int:
            samples = self.clean.buffer.sample(count)
            originals = to_pixels(samples.images)
            pixels = threat.snap(originals, originals + threat.radius * wave.signs(shape))
            answers = self.arena.ask(pixels, stage="learn")
            self.queue.add(pixels, answers)
            return int(answers.meet(samples.labels.cpu().numpy(), targeted=False).sum())

        wave, share = strongest_wave(count_fooled, queries, self.arena.rng("waves"))
        return torch.tensor(wave.signs(shape), device=self.clean.buffer.device) if share >= _USEFUL_WAVE else None

    def _mixed_samples(self, count: int) -> Samples:
        return self._clean_samples(count // 2) + self.queue.buffer.sample(count - count // 2, recency=1.5)

    def _imitate(self, output: Tensor) -> None:
        maker = Trainer(self.perturber.generator, self.rules.optimiser)
        for step in range(_IMITATION_STEPS):
            samples = self._clean_samples(max(2, self.schedule.batch // 4))
            made = maker.forward(samples.images, self.perturber.conditions(samples.labels))
            rate = self.rules.generator_rate * one_cycle((step + 0.5) / _IMITATION_STEPS)
            maker.descend(functional.softplus(-2 * made * output).mean() + saturation(made), rate)
            self.arena.tick()

    def play(self, epoch: int) -> dict[str, float]:
        """One epoch. Optimisers start afresh, so that a resumed epoch asks the same questions again, for free."""
        rules, schedule = self.rules, self.schedule
        maker, d1 = Trainer(self.perturber.generator, rules.optimiser), Trainer(self.d1, rules.optimiser)
        critic, guide, loss = Trainer(self.critic, "adam"), MixedPrecision(self.guide), rules.loss(epoch)
        log: dict[str, list[Tensor]] = defaultdict(list)
        targeted, judged = self.arena.threat.targeted, round(schedule.batch * (_CRITIC_SHARE if rules.refined else 1))
        for step in range(schedule.steps):
            average_statistics(self.perturber.generator, step + 1)
            rate_factor, ages = schedule.rate_factor(epoch, step), self.clean.pick(schedule.batch)
            samples = self._varied(self.clean.buffer.aged(ages))
            images, goals = samples.images, self._goals(samples.labels)
            output = maker.forward(images, self.perturber.conditions(goals))
            examples = self.perturber.bounded(self.perturber.ball(images), output)
            verdicts = None
            if loss.realism:
                both = critic.forward(torch.cat([images[:judged], examples[:judged].detach()]))
                log["D2 loss"].append(critic.descend(critic_loss(*both.chunk(2)), rules.d2_rate))
                verdicts = self.critic(examples[:judged])
            # D1's gradient comes with the generator's step, and the probes use it again.
            gradients: list[Tensor] = []
            (shown := examples.clone()).register_hook(gradients.append)
            logits = across_ranks(guide, self.perturber.view(shown))
            total = loss(logits, verdicts, examples - images, goals, targeted)
            if schedule.annealed and self.arena.threat.norm == "linf":
                total = total + _SATURATION_WEIGHT * saturation(output)
            log["generator loss"].append(maker.descend(total, rules.generator_rate * rate_factor))
            odds = log_odds(logits.detach(), goals, targeted)
            if rules.refined:
                self.clean.update(ages, functional.softplus(odds + loss.confidence), 0.5)
            if schedule.asks_in(epoch) and (count := min(schedule.asked, self.spare())):
                attempts = Attempts(images, goals, examples.detach(), odds, gradients[0])
                log["success"].append(self._ask(attempts, count))
            for _ in range(schedule.d1_steps(step)):
                log["D1 loss"].append(self._train_d1(d1, rules.d1_rate * rate_factor**0.75))
            self.arena.tick(f"epoch {epoch} of {schedule.epochs}")
        return {name: mean_of(values) for name, values in log.items()}

    def _clean_samples(self, count: int) -> Samples:
        return self._varied(self.clean.buffer.sample(count))

    def _varied(self, samples: Samples) -> Samples:
        """A generator would learn a small pool by heart. Warping blurs a photograph's textures, so those only move."""
        if not self.rules.refined:
            return samples
        if samples.images.shape[1] == 1:
            samples = replace(samples, images=warp(samples.images))
        return augmented(samples, mirrored=self.perturber.mirrored)

    def _goals(self, labels: Tensor) -> Tensor:
        """Mostly the targets that this audit sets for images of the same class, and otherwise any other class."""
        arena = self.arena
        if not arena.threat.targeted:
            return labels
        own_labels, own_goals = self._audited
        alike = labels[:, None] == own_labels[None]
        picks = (alike + torch.rand(alike.shape, device=labels.device) / 2).argmax(1)
        own = alike.any(1) & (torch.rand(len(labels), device=labels.device) < _OWN_TARGET_SHARE)
        return torch.where(
            own, own_goals[picks], (labels + torch.randint_like(labels, 1, arena.classes)) % arena.classes
        )

    def _ask(self, attempts: Attempts, count: int) -> Tensor:
        """Queue the model's answers, and return the share of the unchanged examples that met their goal."""
        threat, rows = self.arena.threat, torch.arange(count, device=attempts.goals.device) % len(attempts.goals)
        plain = max(1, int(count * _PLAIN_QUERY_SHARE)) if self.rules.refined else count
        examples = attempts.examples[rows[:plain]]
        if plain < count:
            rest = attempts._replace(gradient=whole_gradient(attempts.gradient)).rows(rows[plain:])
            ball, guide = Ball.of(threat, rest.images), MixedPrecision(self.guide)
            examples = torch.cat([examples, near_boundary(guide, ball, rest, targeted=threat.targeted)])
        pixels, plain_goals = to_pixels(examples), attempts.goals[rows[:plain]].cpu().numpy()
        answers = self.arena.ask(pixels, stage="learn")
        self.queue.add(pixels, answers)
        return torch.tensor(answers[:plain].meet(plain_goals, threat.targeted).mean())

    def _train_d1(self, trainer: Trainer, rate: float) -> Tensor:
        """Equation 7. The weights set the batch's make-up, which has the same expected gradient and costs half."""
        rules, batch = self.rules, self.schedule.batch
        share = rules.queue_weight / (rules.clean_weight + rules.queue_weight)
        queued = min(len(self.queue), round(batch * share))
        samples = self._clean_samples(batch - queued)
        if queued:
            ages = self.queue.pick(queued)
            samples = self.queue.buffer.aged(ages) + samples
        logits = trainer.forward(samples.images)
        if queued and rules.refined:
            surprise = functional.cross_entropy(logits[:queued], samples.labels[:queued], reduction="none")
            self.queue.update(ages, surprise.clamp(max=1), 1)
        loss = trainer.descend(rules.fit(logits, samples), rate)
        update_average(self.guide, self.d1, 0.05 if rules.refined else 1)
        return loss
