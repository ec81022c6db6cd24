"""Black-box robustness audits for image classifiers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from feint.errors import FeintError, InputError, ModelError

if TYPE_CHECKING:
    from feint.answers import Answers
    from feint.arena import Arena
    from feint.attacks import Attack, Needs
    from feint.auditing.api import audit
    from feint.auditing.craft import craft
    from feint.auditing.verify import verify
    from feint.hardening.api import harden
    from feint.runs import Result

__version__ = "0.2.0"
__all__ = [
    "Answers",
    "Arena",
    "Attack",
    "FeintError",
    "InputError",
    "ModelError",
    "Needs",
    "Result",
    "audit",
    "craft",
    "harden",
    "verify",
]

# Loaded on first use, so that `feint --help` does not wait for NumPy or torch.
_HOMES = {
    "Answers": "answers",
    "Arena": "arena",
    "Attack": "attacks",
    "Needs": "attacks",
    "Result": "runs",
    "audit": "auditing.api",
    "craft": "auditing.craft",
    "harden": "hardening.api",
    "verify": "auditing.verify",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'feint' has no attribute {name!r}")
    return getattr(import_module(f"feint.{_HOMES[name]}"), name)
