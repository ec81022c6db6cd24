"""Grows an audit's surrogates: in rounds on clean images, and between rounds on the searches' answers."""

import math
from dataclasses import asdict, dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import nn

from feint.answers import Answers
from feint.arena import Arena
from feint.arithmetic import PER_ACTIVATION, Arithmetic
from feint.devices import pick_device
from feint.rounds import ROUNDS, planned_answers
from feint.surrogates.backbones import IMAGENET_CLASSES
from feint.surrogates.cost import multiplications
from feint.surrogates.ensemble import Ensemble
from feint.surrogates.heads import HEAD_IMAGES, fit_head, supplied_surrogates
from feint.surrogates.members import Member, weights_by_reach
from feint.surrogates.networks import build_network
from feint.surrogates.precision import MixedPrecision
from feint.surrogates.public import Backbone, Disclosure, shares_classes, suits_pretraining
from feint.surrogates.replay_buffer import Samples, empty_buffer
from feint.surrogates.soften import frozen, softened, update_average
from feint.surrogates.tensors import seeded
from feint.surrogates.training import (
    BATCH,
    MatchLogits,
    Trainer,
    augmented,
    match_labels,
    match_smoothed_labels,
)
from feint.surrogates.training_set import add_blends, add_pool_images, ignores_mirroring
from feint.threat import Ints, Pixels

_SMOOTH = ("smooth", "dense")
_FROM_SCRATCH = (*_SMOOTH, "small")
"""The last has ReLUs and max pooling, as most models do. It is needed only when no pretrained network has them."""
_SMALL_IMAGES = 96
"""Below this side networks can be trained from nothing, and whole backbones would see too little."""
_LEAST_SAMPLES, _LEAST_FROM_SCRATCH, _SAMPLES_PER_VALUE = 2000, 10_000, 13
"""In a round. However few the answers, a new network takes many steps to fit them, and more for larger images."""
_LEAST_WEIGHT = 0.03
_CLOSE = 0.8
_REPLAY_PASSES, _REPLAY_RATE, _REPLAY_SHARE, _AVERAGING = 4.0, 0.006, 0.8, 0.05
_REPLAY_ARITHMETIC = 0.25
_MOST_OWED = 0.04
"""Of the budget: the answers that surrogates catch up on after a time out of use."""
_REPLAYED_LABELS = 0.15


@dataclass(frozen=True)
class _Recipe:
    rate: float
    passes: int
    batch: int = BATCH


_SCRATCH, _TRUNK, _FINE_TUNING = _Recipe(0.02, 8), _Recipe(0.01, 3), _Recipe(0.0004, 4, 16)


@dataclass
class _Progress:
    rounds: int = 0
    budget: int = 0
    """At the end of the last round."""
    pool_used: int = 0
    originals: int = 0
    blended: int = 0
    mirrored: bool | None = None
    recruited: list[str] = field(default_factory=list)
    tasks: list[tuple[str, int]] | None = None
    """The members that this round has still to train, and on how many samples."""
    steps: int = 0
    """Of the first task."""
    pretrained: list[str] = field(default_factory=list)
    unavailable: list[str] = field(default_factory=list)


class Learner:
    """A round can be stopped anywhere, saved and carried on."""

    def __init__(self, arena: Arena, backbones: list[Backbone], arithmetic: Arithmetic) -> None:
        self._arena, self._backbones, self._arithmetic = arena, backbones, arithmetic
        self._shape, self.device = arena.images.shape[1:], pick_device(arena.device)
        self._clean = empty_buffer(arena, self.device, len(arena.pool) + len(arena.images) + arena.budget)
        self._replay = empty_buffer(arena, self.device, arena.budget)
        self._match_scores = MatchLogits.for_answers(arena.clean)
        self._trainers: dict[str, Trainer] = {}
        self._owed = 0.0
        self._progress = _Progress()
        self.members: list[Member] = []
        self._restore()

    @property
    def rounds(self) -> int:
        return self._progress.rounds

    @property
    def mirrored(self) -> bool:
        return bool(self._progress.mirrored)

    @property
    def trains_on_audited(self) -> bool:
        return len(self._arena.pool) < 4 * len(self._arena.images)

    @property
    def under_way(self) -> bool:
        """Whether a round was stopped part of the way through."""
        return self._progress.tasks is not None or (not self.rounds and self._progress.mirrored is not None)

    def next_round(self) -> int | None:
        """The last round comes again each time that the budget is doubled."""
        progress = self._progress
        if progress.rounds and all(member.trained == "never" for member in self.members):
            return None
        if progress.rounds < len(ROUNDS):
            return progress.rounds
        return len(ROUNDS) - 1 if self._arena.budget >= 2 * progress.budget else None

    def study(self) -> None:
        """One round: label more images, and share the round's arithmetic among the members by their weights."""
        arena, progress, number = self._arena, self._progress, self.next_round()
        assert number is not None
        with seeded(arena.rng("round", progress.rounds, progress.steps)):
            if progress.mirrored is None:
                progress.mirrored = ignores_mirroring(arena)
            if not number:
                self._recruit()
            if progress.tasks is None:
                progress.tasks = self._plan(number)
            while progress.tasks:
                self._train(*progress.tasks[0])
                progress.tasks, progress.steps = progress.tasks[1:], 0
        progress.rounds, progress.budget, progress.tasks = progress.rounds + 1, arena.budget, None

    def _label(self, number: int) -> None:
        arena, progress = self._arena, self._progress
        real, blended = planned_answers(arena, number)
        # A late round must leave the queries to make use of it.
        kept = arena.remaining - arena.remaining // (6 if number else 2)
        if not progress.originals and self.trains_on_audited:
            self._clean.add(arena.images, arena.clean)
        progress.originals = progress.originals or len(self._clean)
        if not progress.blended:
            progress.pool_used = add_pool_images(arena, self._clean, progress.pool_used, real, arena.remaining - kept)
            if not len(self._clean):
                self._clean.add(arena.images, arena.clean)
            progress.originals = len(self._clean)
        count = min(blended - progress.blended, arena.remaining - kept, self._clean.capacity - len(self._clean))
        add_blends(arena, self._clean, progress.originals, count)
        progress.blended += max(0, count)

    def _recruit(self) -> None:
        arena, progress = self._arena, self._progress
        small, suited = max(self._shape[1:]) < _SMALL_IMAGES, suits_pretraining(self._shape)
        public = Disclosure(arena, progress.pretrained, progress.unavailable)
        for backbone in self._backbones:
            if small and suited and backbone.name.partition(".")[0] == "resnet18":
                kind, name = "backbone", f"{backbone.name}, first stages"
            elif backbone.chosen or (suited and not small):
                kind, name = f"public:{backbone.name}", backbone.name
            else:
                continue
            if name not in progress.recruited and (network := public.build(kind, backbone.source)) is not None:
                self._admit(name, kind, network.to(self.device).eval())
            if name not in progress.recruited:
                progress.recruited.append(name)
                arena.tick(progressed=True)
        kinds: tuple[str, ...] = _SMOOTH if small else ()
        if all(member.kind in _FROM_SCRATCH for member in self.members):
            kinds = _FROM_SCRATCH
        for kind in kinds:
            if kind not in progress.recruited:
                self._admit(kind, kind, build_network(kind, self._shape, arena.classes).to(self.device).eval())
                progress.recruited.append(kind)

    def _admit(self, name: str, kind: str, network: nn.Module) -> None:
        member = self._member(name, kind, network, "copies" if kind.startswith("public:") else "itself")
        if member.trained == "copies":
            if self._arena.classes == IMAGENET_CLASSES and shares_classes(self._arena, member.guide, self.device):
                # It knows the classes already, and a few images would only make it forget them.
                member.trained = "never"
            else:
                self._fit_head(member)
        self.members.append(member)

    def _member(self, name: str, kind: str | None, network: nn.Module, trained: str) -> Member:
        # On line drawings, soft gradients only cost a smooth network time.
        sharpness = 1 if kind in _SMOOTH else 3
        guide = frozen(network) if kind in _SMOOTH and self._shape[0] == 1 else softened(network, sharpness)
        cost = multiplications(network, self._shape, self.device, per_value=PER_ACTIVATION)
        return Member(name, kind, guide, cost, trained)

    def _fit_head(self, member: Member) -> None:
        self._label(0)
        samples = self._clean[torch.arange(min(len(self._clean), HEAD_IMAGES), device=self.device)]
        fit_head(member.guide, samples, self._match_scores, self._arena.ticker(f"fitting a head to {member.name}"))
        self._arithmetic.used += len(samples.images) * member.cost

    def _plan(self, number: int) -> list[tuple[str, int]]:
        """Cheap members get all the passes that they can use, and the dear ones share what is left."""
        trainees = [member for member in self.members if member.trained == "itself"]
        weights = dict(zip((member.name for member in self.members), weights_by_reach(self.members), strict=True))
        trainees += self._to_tune(number)
        trainees = [member for member in trainees if weights[member.name] >= _LEAST_WEIGHT]
        if number == len(ROUNDS) - 1:
            trainees = [member for member in trainees if not any(_outdoes(other, member) for other in trainees)]
        if trainees:
            self._label(number)
        arithmetic, tasks = min(ROUNDS[number].arithmetic * self._arithmetic.allowance, self._arithmetic.left), []
        trainees.sort(key=lambda member: member.cost / weights[member.name])
        for place, member in enumerate(trainees):
            share = weights[member.name] / sum(weights[other.name] for other in trainees[place:])
            samples = int(min(self._useful_samples(member), share * arithmetic / (3 * member.cost)))
            arithmetic -= 3 * member.cost * samples
            if member.trained == "itself":
                tasks.append((member.name, samples))
            elif samples >= min(HEAD_IMAGES, len(self._clean)):
                name = f"{member.name.partition(',')[0]}, tuned in round {self.rounds + 1}"
                self.members.append(replace(member, name=name, guide=frozen(member.guide)))
                tasks.append((name, samples))
        return tasks

    def _useful_samples(self, member: Member) -> float:
        least = _LEAST_SAMPLES
        if member.kind in _FROM_SCRATCH:
            least = min(_LEAST_FROM_SCRATCH, _SAMPLES_PER_VALUE * math.prod(self._shape))
        return max(_recipe_for(member).passes * len(self._clean), min(least, 50 * len(self._clean)))

    def _to_tune(self, number: int) -> list[Member]:
        """The best copy of the best public backbone. At first a close runner-up too, to tell them apart."""
        best: dict[str | None, Member] = {}
        for member in sorted(self.members, key=lambda member: -(member.reach or 0)):
            if member.trained == "copies":
                best.setdefault(member.kind, member)
        leaders = list(best.values())[: (0, 2, 1)[number]]
        return [member for member in leaders if (member.reach or 0) >= _CLOSE * (leaders[0].reach or 0)]

    def _train(self, name: str, samples: int) -> None:
        member = next(member for member in self.members if member.name == name)
        trainer, recipe, progress = self._trainer(member), _recipe_for(member), self._progress

        def tick() -> None:
            progress.steps += 1
            self._arithmetic.used += 3 * member.cost * recipe.batch
            self._arena.tick(f"training {name}", progressed=True)

        member.reach = member.agreement = None
        try:
            fit = self._match_scores or match_smoothed_labels
            # Augmented images keep answers that are no longer exact, so it is done only when samples must repeat.
            fresh = member.trained == "copies" and samples < 2 * len(self._clean)
            draw = self._clean.shuffled() if fresh else partial(self._draw, replayed=self._replayed_in_rounds(member))
            trainer.train(draw, fit, samples, recipe.rate, tick, recipe.batch, progress.steps)
        finally:
            update_average(member.guide, trainer.network, 1)
        if member.trained != "itself":
            del self._trainers[name]

    def _trainer(self, member: Member) -> Trainer:
        if member.name not in self._trainers:
            assert member.kind
            network = build_network(member.kind, self._shape, self._arena.classes).to(self.device).eval()
            network.load_state_dict(member.guide.state_dict())
            tuned = member.trained == "copies"
            self._trainers[member.name] = Trainer(
                network, "adam" if tuned else "muon", frozen_statistics=tuned, momentum=0.9
            )
        return self._trainers[member.name]

    def _replayed_in_rounds(self, member: Member) -> float:
        """The share of a round's samples that are the searches' answers. A brief fine-tuning is only upset by them."""
        if member.trained != "itself":
            return 0
        searched = len(self._replay) / (len(self._replay) + len(self._clean) + 1)
        return min(_REPLAY_SHARE, searched) if self._match_scores else _REPLAYED_LABELS

    def _draw(self, count: int, replayed: float) -> Samples:
        """Answers near the boundary would not hold for a shifted image, so only clean ones are augmented."""
        if not (recent := min(len(self._replay), round(count * replayed))):
            return augmented(self._clean.sample(count), mirrored=self.mirrored)
        searched = (self._replay.sample_groups if self._match_scores else self._replay.sample)(recent, recency=2)
        return searched + augmented(self._clean.sample(count - len(searched.labels)), mirrored=self.mirrored)

    def remember(self, pixels: Pixels, owners: Ints | None, answers: Answers) -> None:
        if any(member.trained == "itself" for member in self.members):
            self._replay.add(pixels, answers, owners)
            self._owed = min(self._owed + len(answers), 4 * BATCH + _MOST_OWED * self._arena.budget)

    def replay(self) -> None:
        """Train on the answers that have come in, so that one image's queries help the others.

        A robust model's answers to failed examples are the right classes, which makes this adversarial training.
        """
        if self._owed < 4 * BATCH or not len(self._replay):
            return
        weights = weights_by_reach(self.members)
        members = [each for each in zip(self.members, weights, strict=True) if each[0].trained == "itself"]
        each_answer = _REPLAY_ARITHMETIC * self._arithmetic.allowance / self._arena.budget
        answers, self._owed = self._owed, 0
        for member, weight in members:
            samples = answers * min(_REPLAY_PASSES * weight / weights.max(), weight * each_answer / (3 * member.cost))
            for _ in range(int(samples / BATCH + torch.rand(()))):
                trainer, rate = self._trainer(member), _REPLAY_RATE * _recipe_for(member).rate / _SCRATCH.rate
                trainer.step(self._draw(BATCH, _REPLAY_SHARE), self._match_scores or match_labels, rate)
                update_average(member.guide, trainer.network, _AVERAGING)
                self._arithmetic.used += 3 * member.cost * BATCH
                self._arena.tick()

    def report(self) -> dict[str, float]:
        """Record each member's agreement and weight, and return the means by weight."""
        arena, weights = self._arena, weights_by_reach(self.members)
        dearest = max(member.cost for member in self.members)
        rows = np.sort(arena.rng("measure").permutation(len(arena.images))[: max(32, int(2e11 / dearest))][:1000])
        for member, weight in zip(self.members, weights, strict=True):
            if member.agreement is None:
                guesses = Ensemble([MixedPrecision(member.guide)], [""], self.device).logits(arena.images[rows])
                truths = arena.labels[rows], arena.clean.labels[rows]
                member.accuracy, member.agreement = (float(np.mean(guesses[0].argmax(1).numpy() == t)) for t in truths)
            arena.record_surrogate(member.name, accuracy=member.accuracy, agreement=member.agreement, weight=weight)
        return {
            measure: float(weights @ [getattr(member, measure) for member in self.members])
            for measure in ("accuracy", "agreement", "reach")
        }

    def save(self) -> None:
        arena, store = self._arena, self._arena.store
        self._clean.save(store, "pool-answers")
        self._replay.save(store, "search-answers")
        own = [member for member in self.members if member.kind]
        facts = {"progress": asdict(self._progress), "members": [member.facts() for member in self.members]}
        ensemble = Ensemble([member.guide for member in own], [member.kind or "" for member in own], self.device)
        ensemble.save(store, self._shape, arena.classes, weights=weights_by_reach(own).tolist(), learner=facts)

    def _restore(self) -> None:
        arena, saved = self._arena, {}
        if (loaded := Ensemble.load(arena.store, self.device)) and (facts := loaded[1].get("learner")):
            self._progress, saved = _Progress(**facts["progress"]), {each["name"]: each for each in facts["members"]}
            self._clean.restore(arena.store, "pool-answers")
            self._replay.restore(arena.store, "search-answers")
            own = [each for each in facts["members"] if each["kind"]]
            for each, network in zip(own, loaded[0].members, strict=True):
                self.members.append(replace(self._member(each["name"], each["kind"], network, "never"), **each))
        for place, (network, new_head) in enumerate(supplied_surrogates(arena, self.device), 1):
            member = self._member(f"supplied {place}", None, network, "never")
            if new_head:
                self._fit_head(member)
            self.members.append(replace(member, **saved.get(member.name, {})))


def _recipe_for(member: Member) -> _Recipe:
    return _FINE_TUNING if member.trained == "copies" else _TRUNK if member.kind == "backbone" else _SCRATCH


def _outdoes(one: Member, other: Member) -> bool:
    """Whether it is both cheaper and clearly nearer to the model, so that training the other is a waste."""
    return one.cost < other.cost and _CLOSE * (one.reach or 0) > (other.reach or 0)
