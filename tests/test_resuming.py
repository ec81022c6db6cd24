import errno
import os
import random
import resource
import signal

import numpy as np
import pytest
from kills import Bench
from toys import Toy

import feint
from feint.runs import RunFolder

IMAGES, LABELS = Toy().images(12)
SQUARE = ("--attack", "square", "--eps", "24/255", "--budget", 3000)


def audit(model, images=IMAGES, **options):
    options = {"eps": "24/255", "attack": "square", "budget": 3000, "classes": 4} | options
    return feint.audit(model, images, LABELS, report_images=False, **options)


def statuses(rows):
    return [(row["status"], row["answer"], row["distance"]) for row in rows]


def signalled(number, after, delay=0):
    return os.environ | {"SIGNAL_AFTER": f"{int(number)} {after} {delay}"}


def test_a_killed_run_carries_on(tmp_path):
    bench = Bench(tmp_path, *SQUARE)
    assert bench.audit(signalled(signal.SIGKILL, 100)).returncode == -signal.SIGKILL
    assert bench.audit().returncode == 0
    result, calm = bench.checked_result(), audit(Toy())
    assert statuses(result["images"]) == statuses(calm.images) and result["complete"]
    assert 0 < result["queries"]["uncertain"] <= 12
    assert result["queries"]["total"] - result["queries"]["uncertain"] <= calm.queries["total"] + 4


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_or_a_request_to_end_leaves_a_result(tmp_path, number):
    bench = Bench(tmp_path, *SQUARE, "--fail-under", 0.1)
    done = bench.audit(signalled(number, 100), preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert done.returncode == 128 + number
    assert done.stderr.endswith("feint: interrupted. The same command carries on from here.\n")
    result = bench.checked_result()
    assert (result["stopped"], result["complete"], result["gate"]["outcome"]) == ("interrupt", False, "inconclusive")


def test_a_full_disk_is_one_line_and_carries_on(tmp_path):
    bench = Bench(tmp_path, *SQUARE)
    done = bench.audit(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000)))
    assert done.returncode == 3 and done.stderr.count("\n") == 1 and "cannot write to run" in done.stderr
    assert bench.audit().returncode == 0
    assert bench.checked_result()["summary"]["broken"] == 12


def test_a_disk_that_fills_while_the_result_is_written(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    toy = Toy()
    with monkeypatch.context() as patch, pytest.raises(feint.FeintError, match="No space") as failure:
        patch.setattr("feint.runs.pngs.write_png", full)
        audit(toy, out=tmp_path)
    paid = toy.count
    assert failure.value.exit_status == 3
    assert audit(toy, out=tmp_path).complete and toy.count <= paid + 4


def test_a_higher_budget_extends_a_run(tmp_path):
    toy = Toy()
    assert audit(toy, out=tmp_path, budget=100).summary["held"] > 0
    with pytest.raises(feint.InputError, match="already spent"):
        audit(toy, out=tmp_path, budget=50)
    result = audit(toy, out=tmp_path)
    assert statuses(result.images) == statuses(audit(Toy()).images)
    assert toy.count == result.queries["total"] and toy.count - len(set(toy.seen)) <= 24


@pytest.mark.parametrize("budget", [1, 2, 7])
def test_tiny_budgets_repeat_nothing(tmp_path, budget):
    toy = Toy()
    for _ in range(2):
        result = feint.audit(toy, IMAGES[:1], LABELS[:1], out=tmp_path, attack="square", budget=budget)
    assert toy.count == len(set(toy.seen)) == result.queries["total"] == budget


@pytest.mark.parametrize(
    "change",
    [{"images": IMAGES ^ 1}, {"eps": "8/255"}, {"target": "next"}, {"seed": 1}, {"threshold": 0.7}, {"scale": 255}],
)
def test_another_audit_in_the_same_folder_is_refused(tmp_path, change):
    toy = Toy()
    audit(toy, out=tmp_path, budget=40)
    before, paid = (tmp_path / "result.json").read_bytes(), toy.count
    with pytest.raises(feint.InputError, match="holds a run with a different"):
        audit(toy, out=tmp_path, **change)
    assert (tmp_path / "result.json").read_bytes() == before and toy.count == paid


@pytest.mark.parametrize(("output", "attack"), [("logits", "square"), ("labels", "rays")])
def test_a_changed_callable_is_noticed(tmp_path, output, attack):
    toy, hardened = Toy(output=output), Toy(output=output)
    first = audit(toy, out=tmp_path, attack=attack)
    # As accurate on the clean images, but not fooled by the examples.
    originals = IMAGES.transpose(0, 3, 1, 2) / 255
    sure = 2 * toy.logits(originals)
    hardened.logits = lambda batch: sure[np.abs(batch[:, None] - originals).max(axis=(2, 3, 4)).argmin(axis=1)]
    with pytest.raises(feint.InputError, match="different model"):
        audit(hardened, out=tmp_path, attack=attack, budget=4000)
    assert statuses(audit(toy, out=tmp_path, attack=attack, budget=4000).images) == statuses(first.images)


def test_a_spent_run_still_notices_another_model(tmp_path):
    assert audit(Toy(), out=tmp_path, budget=200).data["stopped"] == "budget"
    other = Toy(seed=5)
    for _ in range(4):
        with pytest.raises(feint.InputError, match="different model"):
            audit(other, out=tmp_path, budget=200)
    assert audit(Toy(), out=tmp_path, budget=300).complete


def test_a_model_that_can_no_longer_be_checked_gets_its_result_but_no_pass(tmp_path):
    options = {"out": tmp_path, "eps": "2/255", "fail_under": 0.5, "gate": "stated"}
    results = [audit(Toy(), budget=200, **options) for _ in range(8)]
    assert [result.passed for result in results[:3]] == [True] * 3 and results[-1].passed is False
    assert audit(Toy(), budget=results[-1].data["gate"]["settling_budget"], **options).passed


def test_a_changed_file_is_refused_without_a_query_unless_it_mends_a_failure(tmp_path):
    file, options = tmp_path / "model.py", {"out": tmp_path / "run", "eps": "2/255", "budget": 600}
    code = "import toys\ntoy = toys.Toy()\ndef model(batch): return toy(batch) if toy.count < {} else 1 / 0"
    file.write_text(code.format(400))
    with pytest.raises(feint.ModelError):
        audit(f"{file}:model", **options)
    file.write_text(code.format(1000))
    total = audit(f"{file}:model", **options).queries["total"]
    file.write_text(code.format(2000))
    with pytest.raises(feint.InputError, match="has changed"):
        audit(f"{file}:model", **options)
    file.write_text(code.format(1000))
    assert audit(f"{file}:model", **options).queries["total"] == total + 2


def test_a_surrogate_with_other_weights_is_refused(tmp_path):
    for _ in range(2):
        audit(Toy(), out=tmp_path, budget=40, surrogates=[Toy().twin()])
    with pytest.raises(feint.InputError, match="surrogates' weights"):
        audit(Toy(), out=tmp_path, budget=40, surrogates=[Toy(seed=3).twin()])


def test_a_refused_run_is_replaced_by_the_corrected_one(tmp_path):
    with pytest.raises(feint.InputError, match="NaN"):
        toy = Toy()
        toy.patterns *= float("nan")
        audit(toy, out=tmp_path)
    assert audit(Toy(), out=tmp_path).summary["broken"] == 12


def test_a_second_audit_at_the_same_time_is_refused(tmp_path):
    with RunFolder(tmp_path).claim({}), pytest.raises(feint.InputError, match="another audit"):
        audit(Toy(), out=tmp_path)


@pytest.mark.parametrize("name", ["notes.txt", "run.json", "result.json"])
def test_a_foreign_folder_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for out in (tmp_path, tmp_path / name, tmp_path / name / "run"):
        with pytest.raises(feint.InputError, match="--out"):
            audit(Toy(), out=out)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["{}"]


DAMAGE = {
    "missing": lambda whole, older: None,
    "empty": lambda whole, older: b"",
    "foreign": lambda whole, older: b"not a database" * 100,
    "cut short": lambda whole, older: whole[: len(whole) // 2],
    "holed": lambda whole, older: whole[:-4096] + bytes(4096),
    "older": lambda whole, older: older,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_journal_is_refused_and_the_result_stays(tmp_path, damage):
    journal, toy = RunFolder(tmp_path).journal, Toy()
    audit(Toy(), out=tmp_path, budget=40)
    older = journal.read_bytes()
    before = audit(Toy(), out=tmp_path, budget=400).data
    damaged = DAMAGE[damage](journal.read_bytes(), older)
    journal.unlink() if damaged is None else journal.write_bytes(damaged)
    for _ in range(2):
        with pytest.raises(feint.InputError, match="damaged"):
            audit(toy, out=tmp_path)
    assert feint.Result.load(tmp_path).data == before and not toy.count


def test_a_run_that_died_before_its_journal_was_made_starts(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(RunFolder, "open_journal", lambda _: 1 / 0)
        audit(Toy(), out=tmp_path)
    assert audit(Toy(), out=tmp_path).complete


@pytest.mark.slow
@pytest.mark.parametrize(("attack", "kills"), [("auto", 7), ("ddsg", 7), ("square", 6)])
def test_twenty_kills_at_random_moments(tmp_path, attack, kills):
    dice, killed, runs = random.Random(attack), 0, 0
    while killed < kills:
        runs += 1
        assert runs <= 3 * kills, "the runs end before the kills land"
        (folder := tmp_path / str(runs)).mkdir()
        # A bound that breaks only some images, so that the whole budget is used.
        bench = Bench(folder, "--attack", attack, "--pool", "pool.npz", "--eps", "14/255", "--budget", 6000, images=40)
        for _ in range(min(3, kills - killed)):
            delay = dice.uniform(0, 0.1 if attack == "square" else 2)
            done = bench.audit(signalled(signal.SIGKILL, dice.randrange(1, 1500), delay))
            assert done.returncode in (0, -signal.SIGKILL), done.stderr
            killed += done.returncode != 0
        done = bench.audit()
        assert done.returncode == 0, done.stderr
        assert bench.checked_result()["stopped"] in ("done", "budget")
