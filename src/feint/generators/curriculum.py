"""How each kind of D1 learns in a fitted schedule."""

from typing import NamedTuple

from feint.surrogates.backbones import is_pretrained


class Curriculum(NamedTuple):
    """D1 begins with `pool_passes` over the pool, in at most `pool_share` of its samples. Rates are Muon's."""

    pool_passes: int
    pool_share: float
    warm_up_rate: float
    rate: float
    samples_per_query: float
    queue_weight: float
    """Against the clean pool's weight of 1."""


FROM_SCRATCH = Curriculum(
    pool_passes=4, pool_share=1 / 3, warm_up_rate=0.01, rate=0.012, samples_per_query=1.5, queue_weight=4
)
PRETRAINED = Curriculum(
    pool_passes=8, pool_share=0.6, warm_up_rate=0.01, rate=0.0048, samples_per_query=2.4, queue_weight=1
)
"""Such a D1 is dear, and gains more from knowing the clean pool well than from answers near the boundary."""
FINE_TUNED = PRETRAINED._replace(warm_up_rate=0.002, rate=0.002)
READY_MADE = PRETRAINED._replace(pool_share=0, samples_per_query=FROM_SCRATCH.samples_per_query)
"""It knows the classes already, and a small pool would only make it forget them."""


def curriculum_for(kind: str) -> Curriculum:
    if not is_pretrained(kind):
        return FROM_SCRATCH
    return READY_MADE if kind == "imagenet" else FINE_TUNED if kind.startswith("timm:") else PRETRAINED
