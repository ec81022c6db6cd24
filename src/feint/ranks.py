"""The processes that `torchrun` starts for one audit. With one process, everything here is a plain call.

Every rank runs the same attack. Whatever steers it is either decided on rank 0 (`agreed`) or worked out in parts and
then seen by all (`spread`), so the ranks stay in step even on unlike hardware.
"""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, cast

from feint.errors import FeintError, InputError, ModelError, Stop

_PATIENCE = timedelta(days=7)
"""The other ranks wait for as long as a slow server takes. A dead rank closes its sockets, which ends the wait."""
_SETTLING_SECONDS = 0.25


class RankFailed(FeintError):
    """One rank's unexpected exception, as the others see it. The run can be resumed."""

    exit_status = 3


class RankLost(RankFailed):
    """The ranks can no longer meet."""


@dataclass
class _Standing:
    rank: int = 0
    count: int = 1
    gpu: int = 0
    apart: bool = False
    """Whether this rank is at work on its own, and so cannot meet the others."""
    errand: Callable[[Any], Any] | None = None


@dataclass(frozen=True)
class _Outcome:
    value: Any = None
    failure: BaseException | None = None

    def unwrap(self) -> Any:
        if self.failure:
            raise self.failure
        return self.value


@dataclass(frozen=True)
class _Errand:
    parts: Sequence[Any]

    def run(self) -> list[Any]:
        assert _own.errand
        return spread(_own.errand, self.parts)


_own = _Standing()


def launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def rank() -> int:
    return _own.rank


def gpu() -> int:
    """The number of this rank's GPU on its machine."""
    return _own.gpu


def count() -> int:
    """How many ranks can share the work at hand."""
    return 1 if _own.apart else _own.count


@contextmanager
def joined() -> Iterator[None]:
    """Meet the other ranks, over gloo and, for tensors on a GPU, NCCL. Ranks take the machine's GPUs in turn."""
    import torch
    from torch import distributed

    if not launched():
        raise InputError("a distributed audit needs several processes; start it with torchrun")
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if gpus:
        _own.gpu = int(os.environ.get("LOCAL_RANK", 0)) % gpus
        torch.cuda.set_device(_own.gpu)
    if founded := not distributed.is_initialized():
        # NCCL refuses two ranks on one GPU. gloo carries tensors on a GPU too, more slowly.
        own_gpus = gpus >= int(os.environ.get("LOCAL_WORLD_SIZE", os.environ["WORLD_SIZE"]))
        backend = "cpu:gloo,cuda:nccl" if own_gpus and distributed.is_nccl_available() else "gloo"
        distributed.init_process_group(backend, timeout=_PATIENCE)
    _own.rank, _own.count = distributed.get_rank(), distributed.get_world_size()
    try:
        yield
    finally:
        vars(_own).update(vars(_Standing()))
        if founded:
            distributed.destroy_process_group()
        # gloo's threads outlive the group and take the GIL to free their last tensors, which aborts an exiting Python.
        time.sleep(_SETTLING_SECONDS)


@contextmanager
def meeting() -> Iterator[None]:
    """Around a call that needs every rank."""
    try:
        yield
    except RuntimeError as error:
        if _own.count == 1:
            raise
        raise RankLost(f"the ranks lost touch ({str(error)[:200]}). The same command carries on from here.") from error


def announce(value: Any, failure: BaseException | None = None) -> None:
    """On rank 0, answer the others' `listen`."""
    _broadcast(_Outcome(value, _portable(failure)))


def listen() -> Any:
    """Run errands until rank 0 announces something, and return or raise that."""
    while isinstance(message := _broadcast(None), _Errand):
        # Rank 0 sees a failure too, and decides what follows.
        _attempt(message.run)
    return message.unwrap()


def agreed[Result](decide: Callable[[], Result]) -> Result:
    """Call `decide` on rank 0 alone, and return or raise its outcome on every rank. Apart, the others get None."""
    if _own.rank:
        return cast(Result, None if _own.apart else listen())
    if count() == 1:
        return decide()
    outcome = _attempt(decide)
    announce(outcome.value, outcome.failure)
    return cast(Result, outcome.unwrap())


def alone[Result](decide: Callable[[], Result]) -> Result:
    """Like `agreed`, for work that would otherwise be shared: within `decide`, there seems to be one rank."""
    return agreed(lambda: _apart(decide))


def spread[Part, Result](work: Callable[[Part], Result], parts: Sequence[Part]) -> list[Result]:
    """Deal `parts` out among the ranks, and return every result on every rank. One rank's failure is everyone's."""
    if (ranks := count()) == 1:
        return list(map(work, parts))
    from torch import distributed

    own = _apart(lambda: _attempt(lambda: list(map(work, parts[_own.rank :: ranks]))))
    outcomes: list[Any] = [None] * ranks
    with meeting():
        distributed.all_gather_object(outcomes, _Outcome(own.value, _portable(own.failure)))
    dealt = [outcome.unwrap() for outcome in outcomes]
    return [dealt[place % ranks][place // ranks] for place in range(len(parts))]


def take_errands(work: Callable[[Any], Any]) -> None:
    """Say what this rank does with its parts of an errand."""
    _own.errand = work


def send_errand(parts: Sequence[Any]) -> list[Any]:
    """On rank 0, `spread` work that the others do not expect, while they wait to hear what is `agreed`."""
    _broadcast(errand := _Errand(parts))
    return errand.run()


def _apart[Result](call: Callable[[], Result]) -> Result:
    _own.apart = True
    try:
        return call()
    finally:
        _own.apart = False


def _broadcast(message: Any) -> Any:
    from torch import distributed

    box = [message]
    with meeting():
        distributed.broadcast_object_list(box)
    return box[0]


def _attempt(call: Callable[[], Any]) -> _Outcome:
    try:
        return _Outcome(call())
    except RankLost:
        raise
    except (Exception, Stop) as failure:
        return _Outcome(failure=failure)


def _portable(failure: BaseException | None) -> BaseException | None:
    """Not every exception can be rebuilt in another process."""
    if isinstance(failure, ModelError):
        return ModelError(str(failure))
    if failure is None or isinstance(failure, FeintError | Stop):
        return failure
    return RankFailed(f"rank {_own.rank} failed with {failure!r}")
