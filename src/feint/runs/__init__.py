"""The run folder and its result."""

from feint.runs.folder import FORMAT, RunFolder, picture_name, write_png
from feint.runs.result import Examples, Result

__all__ = ["FORMAT", "Examples", "Result", "RunFolder", "picture_name", "write_png"]
