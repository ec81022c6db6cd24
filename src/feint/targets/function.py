"""Any callable that takes a NumPy batch."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import NDArray

from feint.targets.base import ModelOptions
from feint.targets.feed import Feed
from feint.targets.local import LocalTarget


class FunctionTarget(LocalTarget):
    def __init__(self, name: str, function: Callable[[NDArray[Any]], Any], options: ModelOptions) -> None:
        super().__init__(name, options, Feed())
        self._function = function

    def _run(self, batch: NDArray[Any]) -> Any:
        return self._function(batch)


def name_of(model: Any) -> str:
    """The same in every process, unlike `repr`, and free of any argument that might be a secret."""
    if isinstance(model, partial):
        return name_of(model.func)
    return str(getattr(model, "__qualname__", type(model).__qualname__)).rpartition("<locals>.")[2]
