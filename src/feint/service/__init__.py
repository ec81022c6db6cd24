"""The query service under the arena: it asks the oracle, judges the answers, and watches the model's health."""

from feint.service.allowance import Allowance
from feint.service.confirmation import FoundRandom
from feint.service.judge import Judge
from feint.service.known import KnownImages
from feint.service.resume_check import check_resumed_model
from feint.service.service import QueryService

__all__ = ["Allowance", "FoundRandom", "Judge", "KnownImages", "QueryService", "check_resumed_model"]
