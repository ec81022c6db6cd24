"""Pages and tables made from run folders alone."""

from collections.abc import Sequence
from pathlib import Path

from feint.errors import InputError
from feint.report.markdown import summary_markdown
from feint.report.pages import comparison_page, preview_page, report_page
from feint.report.table import images_csv
from feint.runs import Result
from feint.runs.result import PREVIEW

__all__ = ["write_report", "write_run_reports"]


def write_run_reports(result: Result, *, pictures: bool = True) -> None:
    """Write the report files into the run's folder."""
    pictures = pictures and _allows_pictures(result)
    _write(result.report, report_page(result, pictures=pictures))
    _write(result.path / PREVIEW, preview_page(result, pictures=pictures))
    _write(result.path / "images.csv", images_csv(result))
    _write(result.path / "summary.md", summary_markdown(result))


def write_report(runs: Sequence[str | Path | Result], out: str | Path | None = None, *, pictures: bool = True) -> Path:
    """Write one run's report, or a comparison of several, and return the page's path.

    Without `out`, a run's own report files are written again, and a comparison goes to `comparison.html`.
    """
    if not runs:
        raise InputError("a report needs at least one run")
    first, *others = results = [run if isinstance(run, Result) else Result.load(run) for run in runs]
    page = Path(out or ("comparison.html" if others else first.report))
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out names the page to write, so it ends in .html, unlike {page}")
    pictures = pictures and all(map(_allows_pictures, results))
    try:
        if others:
            _write(page, comparison_page(results, pictures=pictures))
        elif out:
            _write(page, report_page(first, pictures=pictures))
        else:
            write_run_reports(first, pictures=pictures)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or page}: {error.strerror}") from error
    return page


def _allows_pictures(result: Result) -> bool:
    """An audit with `--no-images` never gets them back by accident."""
    return result.data["run"].get("report_images") is not False


def _write(path: Path, content: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # in someone else's run it may be a link, which must not be followed
    path.write_bytes(content.encode(errors="backslashreplace"))
