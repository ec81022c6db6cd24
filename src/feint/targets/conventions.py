"""The usual ways to preprocess an image, for models that do not say which is theirs."""

from dataclasses import asdict, dataclass, replace

import numpy as np

from feint.targets.feed import Feed
from feint.threat import WHITE


@dataclass(frozen=True)
class Convention:
    scale: float = 1
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    channel_order: str = "rgb"

    def applied_to(self, feed: Feed) -> Feed:
        return replace(feed, **asdict(self))

    def __str__(self) -> str:
        """As options of the command."""
        changed = {name: value for name, value in asdict(self).items() if value != getattr(Convention, name)}
        return " ".join(f"--{name.replace('_', '-')} {','.join(map(str, np.ravel(v)))}" for name, v in changed.items())


_IMAGENET = Convention(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_CAFFE = Convention(WHITE, mean=(123.68, 116.779, 103.939), channel_order="bgr")
_SIGNED, _WHOLE = Convention(mean=(0.5,), std=(0.5,)), Convention(WHITE)
_FOR_COLOUR = (
    _IMAGENET,
    _WHOLE,
    _SIGNED,
    _CAFFE,
    Convention(channel_order="bgr"),
    Convention(WHITE, None, None, "bgr"),
)
_FOR_GREY = (_WHOLE, Convention(mean=(0.1307,), std=(0.3081,)), _SIGNED)


def other_conventions(feed: Feed, channels: int) -> list[Convention]:
    """Those that the model's input can take, the commonest first."""
    usual = _FOR_COLOUR if channels == 3 else _FOR_GREY
    possible = [each for each in usual if not feed.whole_pixels or (each.scale == WHITE and not each.mean)]
    return [each for each in possible if each.applied_to(feed) != feed]


def nearest_convention(low: float, high: float) -> Convention:
    """The one whose black and white are nearest to these values."""
    ends = np.array([0, WHITE], np.uint8).reshape(2, 1, 1, 1).repeat(3, axis=1)

    def gap(convention: Convention) -> float:
        black, white = convention.applied_to(Feed())(ends)
        return float(abs(black.min() - low) + abs(white.max() - high))

    return min((Convention(), _WHOLE, _SIGNED, _IMAGENET, _CAFFE), key=gap)
