"""Run folders that earlier releases wrote still open, resume, extend and craft.

`released/format-1.tar.xz` holds the audits below as 0.1.0 ran them at a budget of 160, and what it crafted from them.
"""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from toys import Toy

import feint
from feint.report import write_report

pytestmark = pytest.mark.usefixtures("no_hub")
SETTINGS = {"square": {}, "hopskipjump": {}, "auto": {}, "ddsg": {"effort": 0.002}}


@pytest.fixture
def released(tmp_path):
    with tarfile.open(Path(__file__).parent / "released" / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def audit(toy, attack, budget, out):
    options = {"pool": toy.images(24, seed=2)[0], "eps": "14/255", "settings": SETTINGS[attack]}
    return feint.audit(toy, *toy.images(4), attack=attack, budget=budget, out=out, **options)


def recorded_scores(run):
    with closing(sqlite3.connect(run / "journal.sqlite")) as journal:
        return dict(journal.execute("select digest, scores from answers"))


def kept(released_rows, rows):
    """Later releases add keys."""
    return all(any(old.items() <= new.items() for new in rows) for old in released_rows)


@pytest.mark.parametrize("attack", SETTINGS)
def test_a_released_run_opens_and_extends(released, attack):
    before, toy = feint.Result.load(released / attack), Toy()
    assert "Robust accuracy" in write_report([before]).read_text()
    assert kept(before.images, audit(toy, attack, 160, before.path).images)
    after = audit(toy, attack, 320, before.path)
    assert after.queries["total"] == before.queries["total"] + toy.count > 250
    assert kept(before.broken, after.broken)


@pytest.mark.parametrize("attack", ["square", "hopskipjump"])
def test_a_released_search_regains_its_place_for_free(released, attack):
    resumed, fresh = Toy(), Toy()
    audit(resumed, attack, 320, released / attack)
    audit(fresh, attack, 320, released / "fresh")
    assert len(set(resumed.seen) & set(fresh.seen[20:140])) <= 8
    old, new = (recorded_scores(released / name) for name in (attack, "fresh"))
    if any(old[digest] != new[digest] for digest in old.keys() & new.keys()):
        pytest.skip("this NumPy rounds the toy's scores differently, so a fresh search settles ties another way")
    assert len(set(resumed.seen) - set(fresh.seen)) <= 8


@pytest.mark.parametrize("attack", ["auto", "ddsg"])
def test_a_released_run_crafts_what_it_did(released, attack):
    examples = feint.craft(released / attack, *Toy().images(3, seed=5))
    assert np.mean(np.abs(examples.astype(int) - np.load(released / f"{attack}-crafted.npy")) <= 1) > 0.9
