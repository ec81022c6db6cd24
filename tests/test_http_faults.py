import itertools
import random
import threading
import time
from email.utils import formatdate

import numpy as np
import pytest
import servers
from servers import DROP, NAMES, Reply, serving
from toys import Toy

import feint
from feint.oracle import rate_limiter
from feint.targets.http import remote
from feint.targets.http.client import _retry_after

IMAGES, LABELS = Toy().images(8)
OIP = "/v2/models/m/infer"


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(remote, "LONGEST_BACKOFF", 0.001)


def audit(model, **options):
    options = {"eps": "30/255", "attack": "square", "budget": 240, "classes": NAMES} | options
    return feint.audit(model, IMAGES, LABELS, report_images=False, **options)


class Exact(Toy):
    """Sums whole numbers, so that no batch size can tip a tie in a search."""

    def logits(self, batch):
        return np.einsum("nchw,kchw->nk", np.rint(batch * 255.0) - 128, self.patterns.astype(float)) / 1024


def examples(result):
    return {row["id"]: (result.path / row["file"]).read_bytes() for row in result.images if row["file"]}


def failing_after(count, app, failure):
    """`failure` answers once `count` images have been posted, until `app.mended` is set."""
    posts = itertools.count()

    def wrapper(request):
        broken = request.method == "POST" and next(posts) >= count and not wrapper.mended
        return failure if broken else app(request)

    wrapper.mended = False
    return wrapper


@pytest.mark.parametrize(("make", "path"), [(servers.oip, OIP), (servers.torchserve, "/predictions/m")])
def test_a_fifth_of_requests_failing_breaks_the_same_images(make, path):
    toy, dice = Exact(), random.Random(0)
    app = make(toy)

    def flaky(request):
        fault = dice.randrange(20)
        if fault == 0:
            app(request)
        return [DROP, DROP, Reply({}, 429), Reply(b"busy", 503)][fault] if fault < 4 else app(request)

    with serving(flaky) as base:
        result = audit(base + path, budget=4000)
    with serving(make(Exact())) as base:
        calm = audit(base + path, budget=4000)
    assert examples(result) == examples(calm) and len(examples(calm)) == 8
    queries = result.queries
    assert queries["retried"] > queries["uncertain"] > 0
    answered = queries["total"] - queries["uncertain"]
    assert answered <= calm.queries["total"] and answered < toy.count <= queries["total"]


def test_refusals_at_the_door_cost_nothing():
    toy, turns = Toy(), itertools.cycle([True, False, False])
    app = servers.torchserve(toy)
    with serving(lambda request: Reply({}, 429) if next(turns) else app(request)) as base:
        queries = audit(base, budget=40, concurrency=1).queries
    assert (queries["total"], queries["uncertain"]) == (toy.count, 0) and queries["retried"] > 10


def test_retry_after_is_honoured(monkeypatch):
    pauses, app = [], servers.torchserve(Toy())
    monkeypatch.setattr(rate_limiter.RateLimiter, "pause", lambda _, seconds: pauses.append(seconds))
    replies = [Reply({}, 429, {"retry-after": 7})]
    with serving(lambda request: replies.pop() if replies else app(request)) as base:
        audit(base, budget=16)
    assert max(pauses) == 7
    assert _retry_after(formatdate(time.time() + 3600, usegmt=True)) == pytest.approx(3600, abs=100)
    assert _retry_after("soon") == 0


def test_the_rate_spaces_requests(monkeypatch):
    monkeypatch.setattr(rate_limiter.time, "monotonic", lambda: 100.0)
    paced = rate_limiter.RateLimiter(remote.ServerOptions(rate=4))
    paced.sent()
    assert paced.wait == 0.25 and paced.share(200) == 200


def test_requests_overlap_on_pooled_connections():
    app, ports, posts = servers.lists(Toy(), "inputs"), set(), itertools.count()
    # The three requests after the first pass only if they are in flight together.
    barrier = threading.Barrier(3, timeout=20)

    def meeting(request):
        ports.add(request.port)
        if next(posts) in (1, 2, 3):
            barrier.wait()
        return app(request)

    with serving(meeting) as base:
        result = audit(f"{base}/invocations", concurrency=4, retries=0)
    assert result.queries["uncertain"] == 0 and 3 <= len(ports) < next(posts) / 4


@pytest.mark.parametrize(
    ("refusal", "charged"),
    [
        (Reply(b"too large", 413), False),
        (Reply({"error": "Task size 8 is larger than maximum input batch size 3"}, 400), False),
        (Reply({"error": "out of memory"}, 400), True),
    ],
)
def test_a_batch_that_is_too_large_is_split(refusal, charged):
    toy = Toy()
    app = servers.lists(toy, "inputs")
    with serving(lambda request: refusal if request.body.count(b"[[[") > 3 else app(request)) as base:
        result = audit(f"{base}/invocations", concurrency=1, budget=4000)
    assert result.summary["broken"] == 8
    assert result.queries["uncertain"] == result.queries["total"] - toy.count == (8 + 4) * charged


@pytest.mark.parametrize(
    "failure",
    [
        DROP,
        Reply(b"starting", 503),
        Reply(b"<html>Gateway Timeout</html>", 504),
        Reply(b"<html>Please log in</html>"),
        Reply({"predictions": []}),
        Reply({"predictions": None}),
        Reply({"predictions": [[0.0, 9.0]]}),
        Reply({}, 429, {"retry-after": 86400}),
    ],
)
def test_an_outage_proves_nothing_and_is_resumed(tmp_path, failure):
    toy = Exact()
    app = failing_after(20, servers.lists(toy, "inputs"), failure)
    with serving(app) as base:
        with pytest.raises(feint.ModelError):
            audit(f"{base}/invocations", out=tmp_path, budget=4000)
        stopped = feint.Result.load(tmp_path)
        assert not stopped.complete and stopped.summary["held"] == 0 and stopped.summary["error"] > 0
        assert stopped.queries["uncertain"] <= 2 * 8 + 8
        app.mended = True
        result = audit(f"{base}/invocations", out=tmp_path, budget=4000)
    assert result.complete and examples(result) == examples(audit(Exact(), budget=4000))
    assert toy.count - len(set(toy.seen)) <= 24


def test_a_server_that_blames_every_request_ends_the_audit(tmp_path):
    app = failing_after(20, servers.lists(Toy(), "inputs"), Reply({"error": "CUDA error"}, 400))
    with serving(app) as base, pytest.raises(feint.ModelError, match="CUDA error"):
        audit(f"{base}/invocations", out=tmp_path)
    assert feint.Result.load(tmp_path).queries["total"] < 80


def test_a_time_out_is_retried_and_stays_charged():
    app, posts, release = servers.torchserve(Toy()), itertools.count(), threading.Event()
    with serving(lambda request: release.wait(30) if next(posts) == 3 else app(request)) as base:
        queries = audit(base, timeout=0.5, budget=40).queries
        release.set()
    assert queries["uncertain"] >= 1 and queries["retried"] >= 1


def test_nothing_listening_is_reported_without_retries(tmp_path):
    with serving(lambda _: {}) as base:
        pass
    with pytest.raises(feint.ModelError, match=r"cannot connect(?!.*tried)"):
        audit(base, out=tmp_path)


def near_first_image(batch):
    distances = np.abs(batch * 255 - IMAGES[0].transpose(2, 0, 1)).max(axis=(1, 2, 3))
    return (distances > 0.5) & (distances < 1.5)


def test_one_image_that_the_model_fails_on_does_not_abort_the_rest():
    toy = Toy()

    def model(batch):
        if near_first_image(batch).any():
            raise ArithmeticError("overflow")
        return toy(batch)

    with serving(servers.lists(model, "inputs")) as base:
        result = audit(f"{base}/invocations", eps="60/255", attack=Probe(), concurrency=2)
    assert [row["status"] for row in result.images] == ["error"] + ["held"] * 7 and not result.complete


class Probe(feint.Attack):
    def run(self, arena):
        arena.ask(arena.images ^ 1, np.arange(len(arena.images)))


@pytest.mark.parametrize(
    ("answer", "status"),
    [(Reply({"detail": "tampered"}, 422), "held"), ([], "held"), (None, "error"), ({"dog": float("nan")}, "error")],
)
def test_a_rejection_is_no_success_and_nonsense_is_an_error(answer, status):
    toy = Toy()
    app, originals = servers.torchserve(toy), set()

    def fussy(request):
        if request.method == "POST" and toy.count < len(IMAGES):
            originals.add(request.body)
        return app(request) if request.method != "POST" or request.body in originals else answer

    with serving(fussy) as base:
        result = audit(base, attack=Probe(), budget=60, concurrency=1)
    assert {row["status"] for row in result.images} == {status}


def test_a_dropped_request_does_not_break_the_resume_of_a_nearly_spent_run(tmp_path):
    toy = Toy()
    app = failing_after(93, servers.torchserve(toy), DROP)
    with serving(app) as base:
        with pytest.raises(feint.ModelError):
            audit(base, out=tmp_path, eps="2/255", budget=100, retries=0, concurrency=1)
        result = audit(base, out=tmp_path, eps="2/255", budget=100)
    assert result.complete and toy.count <= result.queries["total"] <= 100


def test_a_clean_check_cut_short_by_failures_is_untried_and_extends(tmp_path):
    app, posts = servers.torchserve(Toy()), itertools.count()
    with serving(lambda request: DROP if next(posts) == 2 else app(request)) as base:
        short = audit(base, out=tmp_path, budget=8)
        assert (short.summary["untried"], short.summary["attacked"], short.complete) == (8, 7, False)
        assert audit(base, out=tmp_path, budget=80).summary["attacked"] == 8
