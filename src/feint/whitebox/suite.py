"""Takes the images through the stages that they need, and keeps the examples that the model's runtime confirms."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import numpy as np
import torch

from feint.devices import full_precision
from feint.images.photos import RealPath
from feint.images.pipeline import Pipeline
from feint.oracle import OutputReader
from feint.surrogates.tensors import batch_size, seeded
from feint.targets.onnx_target import OnnxTarget
from feint.targets.torch_target import TorchTarget
from feint.threat import Bools, Ints, Pixels, Threat
from feint.whitebox.descent import Descent, Problem
from feint.whitebox.findings import Findings
from feint.whitebox.replica import Replica


@dataclass
class Suite:
    """An example must fool the runtime in `repeats[0]` of `repeats[1]` answers. It then goes into `examples`."""

    threat: Threat
    originals: Pixels
    labels: Ints
    goals: Ints
    attacked: list[int]
    path: RealPath
    steps: Pipeline
    reader: OutputReader
    repeats: tuple[int, int]
    seed: int
    findings: Findings
    examples: dict[int, Pixels]
    _replica: Replica = field(init=False)
    _columns: dict[int, int] = field(init=False)

    def run(self, target: OnnxTarget | TorchTarget, broken: Collection[int], tick: Callable[[], None]) -> None:
        """`broken` holds the images that queries broke. `tick` is called at every step, and may raise to stop."""
        with seeded(np.random.default_rng(self.seed)), full_precision():
            sample, gives_logits = self.originals[self.attacked[:4]], self.reader.kind in ("logit", "logits")
            self._replica = replica = Replica.of(target, sample, self.path, self.steps, gives_logits=gives_logits)
            size = batch_size(self.originals.shape[1:], replica.device)
            clean: dict[int, torch.Tensor] = {}
            for group in _groups(self.attacked, size):
                clean.update(zip(group, replica.logits(self.originals[group]), strict=True))
                tick()
            self._columns = replica.columns(torch.stack(list(clean.values())), self.labels[self.attacked])
            goals = np.zeros_like(self.goals)
            goals[self.attacked] = [self._columns[goal] for goal in self.goals[self.attacked].tolist()]
            problem = Problem(replica, self.threat, self.originals, goals, self.seed, self.findings, self._offer, tick)
            while due := self.findings.next_stage(self.attacked, broken):
                number, images = due
                for group in _groups(images, size // len(self.findings.stages[number].rivals)):
                    Descent(problem, number, group, torch.stack([clean[image] for image in group])).run()
                    for image in group:
                        self.findings.images[image].done.append(number)

    def _offer(self, images: list[int], pixels: Pixels) -> None:
        originals = self.originals[images]
        answers, fooled = self._ask(pixels, self.goals[images])
        levels = self.threat.levels_between(originals, pixels)
        for row in np.flatnonzero(fooled & self.threat.allows(originals, pixels) & (levels > 0)):
            finding = self.findings.images[images[row]]
            if levels[row] < (finding.levels or np.inf) and self.path.stands_for(pixels[row], images[row]):
                self.examples[images[row]] = pixels[row].copy()
                finding.levels, finding.answer = float(levels[row]), int(answers[row])
                finding.gap, finding.closest = 0, self._columns.get(finding.answer)

    def _ask(self, pixels: Pixels, goals: Ints) -> tuple[Ints, Bools]:
        """A wrong answer for each image, where there is one, and whether there were enough."""
        runtime, (needed, repeats) = self._replica.runtime, self.repeats
        wrong, hits = np.zeros_like(goals), np.zeros_like(goals)
        for rows in _groups(list(range(len(pixels))), runtime.batch_size) * repeats:
            answers = self.reader.read(runtime.predict(self.path(pixels[rows])), len(rows))
            met = answers.meet(goals[rows], self.threat.targeted)
            wrong[rows], hits[rows] = np.where(met, answers.labels, wrong[rows]), hits[rows] + met
        return wrong, hits >= needed


def _groups(images: list[int], size: int) -> list[list[int]]:
    size = max(1, size)
    return [images[first : first + size] for first in range(0, len(images), size)]
