"""The run folder and its result."""

from feint.runs.folder import FORMAT, RunFolder, picture_name, refuse_out_inside
from feint.runs.pngs import write_png, write_pngs
from feint.runs.result import Examples, Result

__all__ = ["FORMAT", "Examples", "Result", "RunFolder", "picture_name", "refuse_out_inside", "write_png", "write_pngs"]
