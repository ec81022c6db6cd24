"""Pages and tables made from run folders alone."""

from feint.runs import Result


def write_run_reports(result: Result, *, pictures: bool = True) -> None:
    """Write the report files into the run's folder."""
