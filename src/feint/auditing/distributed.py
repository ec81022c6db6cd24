"""One audit on several ranks. Rank 0 leads: it alone reads the images, asks a server and writes the run."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from feint import ranks
from feint.arena import Arena
from feint.attacks import Attack
from feint.auditing.plan import Plan
from feint.errors import FeintError, InputError, Stop
from feint.images.pipeline import Pipeline
from feint.runs import Result
from feint.targets import ModelOptions, open_surrogate, open_target
from feint.targets.http import Remote
from feint.targets.shared import SharedTarget

_OWN_TO_EACH_RANK = ("surrogates", "device", "store", "_service", "_watcher")


class _OnRankZero:
    """Stands for the query service or the store, which only rank 0 has. Each call gives rank 0's outcome."""

    def __init__(self, real: object = None) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *given, **named: ranks.agreed(lambda: getattr(self._real, name)(*given, **named))


def lead(audit: Callable[[], Result]) -> Result:
    """Run the audit on rank 0, and tell the others how it ended."""
    try:
        result = audit()
    except ranks.RankLost:
        raise
    except FeintError as failure:
        ranks.announce(None, failure)
        raise
    ranks.announce(result)
    return result


def briefed(plan: Plan) -> Plan:
    """Have the other ranks open their models, and share a local one's work with them."""
    if ranks.count() == 1:
        return plan
    local = not isinstance(plan.target, Remote)
    channels, *size = plan.images.shape
    steps = plan.remaining_steps
    ranks.announce(((channels, *steps.size_after((size[0], size[1]))), steps, local))
    _compare(lambda: _holdings(plan.target.digest if local else None, plan.surrogates, plan.attack))
    return replace(plan, target=SharedTarget(plan.target)) if local else plan


def surrogates_behind(steps: Pipeline, opened: list[tuple[str, Any]]) -> list[Any]:
    """The user's surrogates take what the model takes, so they get the same steps in front of them."""
    if not opened:
        return []
    from feint.surrogates.path import behind

    return [behind(steps, module) for _, module in opened]


def attack_together(attack: Attack, arena: Arena) -> None:
    if ranks.count() > 1:
        ranks.announce({name: value for name, value in vars(arena).items() if name not in _OWN_TO_EACH_RANK})
        stand_ins: dict[str, Any] = {"store": _OnRankZero(arena.store), "_service": _OnRankZero(arena._service)}
        arena = replace(arena, **stand_ins)
    attack.run(arena)


def follow(model: Any, options: ModelOptions, surrogates: Sequence[Any], attack: Attack) -> Result:
    """The whole audit as any other rank sees it. It ends as rank 0's does."""
    if isinstance(briefing := ranks.listen(), Result):
        return briefing
    shape, steps, local = briefing
    opened: list[tuple[str, Any]] = []
    with ExitStack() as stack:

        def open_models() -> dict[str, Any]:
            opened.extend(open_surrogate(given, shape, options) for given in surrogates)
            if not local:
                return _holdings(None, opened, attack)
            target = stack.enter_context(closing(open_target(model, options)))
            target.prepare(shape)
            ranks.take_errands(target.predict)
            return _holdings(target.digest, opened, attack)

        _until_told(lambda: _compare(open_models))
        while not isinstance(order := ranks.listen(), Result):
            own: dict[str, Any] = {"store": _OnRankZero(), "_service": _OnRankZero(), "device": options.device}
            arena = Arena(**order, **own, surrogates=surrogates_behind(steps, opened))
            _until_told(lambda arena=arena: attack.run(arena))  # type: ignore[misc]
    return order


def _until_told(step: Callable[[], None]) -> None:
    """Rank 0 meets the same stop or error at the same place, and says what follows."""
    try:
        step()
    except ranks.RankLost:
        raise
    except Stop, FeintError:
        pass


def _holdings(digest: str | None, surrogates: list[tuple[str, Any]], attack: Attack) -> dict[str, Any]:
    return {"model": digest, "number of surrogates": len(surrogates), "attack": attack.described()}


def _compare(holdings: Callable[[], dict[str, Any]]) -> None:
    """A rank with another file under the model's name would answer for the wrong model."""
    first, *others = ranks.spread(lambda _: holdings(), range(ranks.count()))
    for rank, held in enumerate(others, 1):
        if unlike := [part for part in first if held[part] != first[part]]:
            raise InputError(f"rank {rank} has a different {' and '.join(unlike)} from rank 0")
