"""The meter, the cache and the journal: the only caller of a target."""

from feint.oracle.journal import Journal
from feint.oracle.ledger import NOBODY
from feint.oracle.meter import Oracle
from feint.oracle.outputs import OutputReader

__all__ = ["NOBODY", "Journal", "Oracle", "OutputReader"]
