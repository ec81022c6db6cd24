"""The manual's commands and snippets, run as a reader would run them."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def run(command, folder, **environment):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "HF_HUB_OFFLINE": "1", **environment}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_readme_and_the_tutorial_run(tmp_path):
    pages = ["docs/tutorial.md", "README.md", "docs/own-attack.md"]
    commands = [line for page in pages for block in blocks(page, "sh") for line in block.splitlines()]
    run(["bash", "-euc", "\n".join(line for line in commands if line.startswith("feint "))], tmp_path)
    printed = run(
        [sys.executable, "-c", "\n".join(code for page in pages for code in blocks(page, "python"))], tmp_path
    )
    assert float(printed.split()[0]) > 0.9
    assert len(list((tmp_path / "crafted").glob("*.png"))) == 100
    assert all((tmp_path / page).exists() for page in ("feint-demo/run/report.html", "comparison.html"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_outside_the_checkout(source, tmp_path):
    """The package goes into a new environment, which borrows only its dependencies from this one."""
    pip, requirement = [sys.executable, "-m", "pip"], f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run([*pip, "wheel", "--no-deps", "--wheel-dir", "wheels", ROOT], tmp_path)
        requirement = next((tmp_path / "wheels").iterdir())
    run([sys.executable, "-m", "venv", "--without-pip", "env"], tmp_path)
    run([*pip, "--python", "env/bin/python", "install", "--no-deps", requirement], tmp_path)
    (next((tmp_path / "env/lib").glob("*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(tmp_path / "wheels", ignore_errors=True)
    assert run(["env/bin/python", "-c", "import feint; print(feint.__file__)"], tmp_path).startswith(str(tmp_path))
    run(["env/bin/feint", "demo"], tmp_path)
    assert "Robust accuracy" in (tmp_path / "feint-demo/run/report.html").read_text()
