"""The run folder and its result."""

from feint.runs.folder import FORMAT, RunFolder, picture_name, write_png
from feint.runs.result import Result

__all__ = ["FORMAT", "Result", "RunFolder", "picture_name", "write_png"]
