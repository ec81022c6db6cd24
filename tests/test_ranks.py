"""Audits on two processes, over gloo on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from kills import Bench

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone"]
TORCHRUN += ["--local-addr", "127.0.0.1"]
LOOPBACK = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "HF_HUB_OFFLINE": "1"}

# Only rank 1 dies, and each rank marks its queries with its own number.
RANKED = """
rank = os.environ.get("RANK", "0")
after = after if rank == "1" else float("inf")
"""


def ranked_bench(folder, *options):
    bench = Bench(folder, "--pool", "pool.npz", *options)
    model = (folder / "model.py").read_text().replace('b"." * len(batch)', "rank.encode() * len(batch)")
    (folder / "model.py").write_text(model + RANKED)
    return bench


def on_two_ranks(bench, **environment):
    command = [*TORCHRUN, *bench.command[1:]]
    options = {"cwd": bench.folder, "env": LOOPBACK | environment, "timeout": 300}
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_a_killed_rank_ends_the_audit_and_it_resumes_on_any_number_of_ranks(tmp_path):
    bench = ranked_bench(tmp_path, "--attack", "guided", "--eps", "12/255", "--json", "--budget", 700)
    assert on_two_ranks(bench, SIGNAL_AFTER="9 150 0").returncode != 0
    # Rank 0 may get torchrun's SIGTERM before it notices the loss, and then writes what it has.
    assert not (bench.run / "result.json").exists() or bench.checked_result()["stopped"] == "interrupt"

    resumed = on_two_ranks(bench)
    assert resumed.returncode == 0, resumed.stderr
    result = bench.checked_result()
    assert json.loads(resumed.stdout)["queries"] == result["queries"]
    assert result["complete"]
    assert result["surrogates"][0]["agreement"] > 0.9
    assert bench.tally.read_text().count("1") > result["queries"]["total"] / 3

    bench.command[-1] = "900"
    assert bench.audit(LOOPBACK).returncode == 0
    assert bench.checked_result()["queries"]["total"] > 700


def test_every_kind_of_work_is_shared_and_adds_up(tmp_path):
    done = subprocess.run(
        [*TORCHRUN, Path(__file__).with_name("ranked_script.py"), tmp_path],
        env=LOOPBACK,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    first, second = (json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in (0, 1))
    for attack in ("ddsg", "linear-ensemble", "dast", "transfer"):
        assert first[attack]["summary"] == second[attack]["summary"]
        assert first[attack]["asked"] + second[attack]["asked"] == first[attack]["total"] <= 600
        assert second[attack]["asked"] > first[attack]["total"] / 3
    assert min(first[attack]["summary"]["success_rate"] for attack in ("ddsg", "linear-ensemble", "transfer")) > 0.7
    assert first["out of time"] == second["out of time"] == "time"
    assert first["other model"] == second["other model"] == "rank 1 has a different model from rank 0"
    assert "failed" in first["outage"] == second["outage"]
    assert np.allclose(first["step together"], first["step alone"], atol=1e-6)
    assert first["step together"] == second["step together"]


def test_one_process_cannot_be_distributed():
    import feint

    with pytest.raises(feint.InputError, match="start it with torchrun"):
        feint.audit(lambda batch: batch, np.zeros((1, 8, 8), np.uint8), distributed=True)
