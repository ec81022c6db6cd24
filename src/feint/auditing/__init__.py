"""One audit from end to end, and what can be done with a finished one."""

from feint.auditing.api import audit
from feint.auditing.craft import craft
from feint.auditing.verify import verify

__all__ = ["audit", "craft", "verify"]
