"""Both papers' tables and figures, measured through feint's public API."""
