"""When a generator's game trains what, and when it asks the model."""

import math
from dataclasses import dataclass

from feint.generators.curriculum import Curriculum
from feint.surrogates.training import BATCH, one_cycle

_EPOCHS = 30
_MOST_QUERY_REUSE = 2
_LEAST_SAMPLES = 7680
_LEAST_BATCH, _BATCH_VALUES = 8, 2**18
_MOST_D1_STEPS = 3
_SHORT_SCHEDULE, _LONG_SCHEDULE = 500, 5000
"""In steps."""
_MOST_BATCH_GROWTH = 8
REPLICA_ANSWERS = 100


def training_batch(samples: float, values: int) -> int:
    """Images of many `values` come in smaller batches, which buys more steps. A long training takes larger ones."""
    batch = min(BATCH, max(_LEAST_BATCH, _BATCH_VALUES // values))
    return batch * min(_MOST_BATCH_GROWTH, max(1, round(samples / (batch * _LONG_SCHEDULE))))


def deserved_samples(pool: int, queries: int) -> int:
    """The most that a generator gains from, when D1 has only so many answers."""
    return max(_LEAST_SAMPLES, _MOST_QUERY_REUSE * queries + 10 * pool)


@dataclass(frozen=True)
class Schedule:
    """An epoch has `steps` batches. After `pretraining` epochs, every `interval`-th asks `asked` queries a batch.

    D1 takes `warm_up` samples of the clean images first, and then `d1_share` steps for each batch.
    """

    epochs: int
    steps: int
    pretraining: int
    interval: int
    asked: int
    warm_up: int
    d1_share: float
    annealed: bool
    batch: int = BATCH

    @classmethod
    def fitted(
        cls,
        pool: int,
        queries: int,
        samples: float,
        d1_samples: float,
        values: int,
        curriculum: Curriculum,
    ) -> Schedule:
        """Spread `queries` evenly over as much training as they deserve, up to `samples` and `d1_samples`."""
        samples = min(samples, deserved_samples(pool, queries))
        batch = training_batch(samples, values)
        batches = max(1, int(samples) // batch)
        epochs = min(_EPOCHS, batches)
        steps = batches // epochs
        warm_up = int(min(max(curriculum.pool_passes * pool, min(2000, 50 * pool)), curriculum.pool_share * d1_samples))
        d1_share = min(_MOST_D1_STEPS, (d1_samples - warm_up) / (batches * batch))
        # An answer that D1 has no time to learn from is not worth its query.
        asked = min(math.ceil(d1_share * batch / curriculum.samples_per_query), max(1, queries // (epochs * steps)))
        return cls(
            epochs, steps, 0, 1, asked, warm_up, min(d1_share, max(1, 4 * asked / batch)), annealed=True, batch=batch
        )

    @classmethod
    def published(cls, pool: int, queries: int, pretraining: int, interval: int) -> Schedule:
        """Algorithm 3: whole passes over the pool, for as many epochs as the queries last."""
        epochs = pretraining + interval * max(1, queries // pool)
        batch = training_batch(epochs * pool, 1)
        return cls(epochs, math.ceil(pool / batch), pretraining, interval, batch, 0, 1, annealed=False, batch=batch)

    def asks_in(self, epoch: int) -> bool:
        """Epochs count from 1."""
        return epoch > self.pretraining and epoch % self.interval == 0

    def makes_a_replica(self, values: int) -> bool:
        """Whether D1 gets answers enough, for images of so many `values`, to learn the model's own quirks."""
        return self.epochs * self.steps * self.asked >= REPLICA_ANSWERS * values

    def d1_steps(self, step: int) -> int:
        return int((step + 1) * self.d1_share) - int(step * self.d1_share)

    def rate_factor(self, epoch: int, step: int) -> float:
        """The factor on the learning rates. A long schedule takes smaller steps."""
        if not self.annealed:
            return 1
        progress = (epoch - 1 + (step + 0.5) / self.steps) / self.epochs
        return one_cycle(progress) * math.sqrt(min(1, _SHORT_SCHEDULE / (self.epochs * self.steps)))
