import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import Toy

from feint import Answers, InputError
from feint.generators.d1 import sized
from feint.generators.prioritised_replay import PrioritisedReplay
from feint.store import Store
from feint.surrogates import Ensemble, ReplayBuffer
from feint.surrogates.adam import Adam
from feint.surrogates.augment import blurred
from feint.surrogates.backbones import WeightSource
from feint.surrogates.choosing import jacobian_queries, linear_queries
from feint.surrogates.cost import multiplications
from feint.surrogates.muon import _Stack
from feint.surrogates.networks import CONVNETS, build_network
from feint.surrogates.precision import MixedPrecision
from feint.surrogates.replay_buffer import GROUP, Samples, filled
from feint.surrogates.soften import softened
from feint.surrogates.training import MatchLogits, Trainer, match_labels

CPU = torch.device("cpu")


@given(
    st.sampled_from([*CONVNETS]), st.sampled_from([1, 3]), st.integers(1, 90), st.integers(1, 90), st.integers(2, 50)
)
def test_networks_take_any_shape(kind, channels, height, width, classes):
    network = build_network(kind, (channels, height, width), classes)
    assert network(torch.rand(2, channels, height, width)).shape == (2, classes)


def test_a_backbone_takes_timms_weights_from_a_folder(tmp_path):
    import safetensors.torch
    import timm

    original = timm.create_model("resnet18").eval()
    for parameter in original.parameters():
        torch.nn.init.normal_(parameter, std=0.05)
    safetensors.torch.save_file(original.state_dict(), tmp_path / "model.safetensors")
    images, source = torch.rand(2, 3, 64, 64), WeightSource(str(tmp_path))
    mean, std = (torch.tensor(original.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    ours = build_network("imagenet", (3, 64, 64), 1000, source).eval()
    torch.testing.assert_close(ours(images), original((images - mean) / std), atol=1e-4, rtol=1e-4)
    short = build_network("backbone", (1, 64, 64), 5, source).eval()
    assert torch.equal(short[1].conv1.weight, original.conv1.weight)
    assert short(images[:, :1]).shape == (2, 5)


def test_a_timm_d1_enlarges_small_images_unless_it_is_given_a_side():
    def seen(kind, shape):
        return build_network(sized(kind, shape), shape, 5)[0](torch.rand(1, *shape)).shape[2:]

    assert seen("timm:test_resnet", (3, 32, 16)) == (96, 48)
    assert seen("timm:test_resnet", (3, 120, 100)) == (120, 100)
    assert seen("timm:test_resnet@40", (3, 32, 32)) == (40, 40)
    with pytest.raises(InputError, match="what follows @"):
        seen("timm:test_resnet@big", (3, 32, 32))


def test_an_unknown_network_is_refused():
    with pytest.raises(InputError, match="no network 'z'"):
        build_network("z", (1, 8, 8), 2)


@pytest.mark.parametrize("native", [False, True])
def test_mixed_precision_is_used_only_where_it_is_native(native, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": native})
    layer, inputs, seen = torch.nn.Linear(8, 3), torch.rand(4, 8), []
    layer.register_forward_hook(lambda *call: seen.append(call[2].dtype))
    torch.testing.assert_close(MixedPrecision(layer)(inputs), layer(inputs), atol=0.03, rtol=0)
    assert seen == [torch.bfloat16 if native else torch.float32, torch.float32]


def test_multiplications_by_hand():
    network = torch.nn.Sequential(torch.nn.Conv2d(2, 4, 3), torch.nn.Flatten(), torch.nn.Linear(36, 5))
    exported = torch.export.export(network, (torch.zeros(1, 2, 5, 5),)).module()
    assert multiplications(network, (2, 5, 5), CPU) == multiplications(exported, (2, 5, 5), CPU) == 36 * 18 + 5 * 36


def test_a_softened_copy_answers_the_same_but_has_a_gradient_below_zero():
    twin, below = softened(torch.nn.Sequential(torch.nn.ReLU())), torch.tensor([-0.1, 2.0], requires_grad=True)
    assert twin(below).tolist() == [0, 2]
    assert 0.4 < torch.autograd.grad(twin(below).sum(), below)[0][0] < 0.5


@given(st.lists(st.integers(0, 9), max_size=6), st.integers(1, 12))
def test_a_buffer_keeps_the_latest_answers(sizes, capacity):
    buffer, added = ReplayBuffer((1, 1, 1), 99, CPU, capacity, scores=False), 0
    for size in sizes:
        numbers = np.arange(added, added + size)
        buffer.add(numbers.astype(np.uint8).reshape(-1, 1, 1, 1), Answers(numbers))
        added += size
    latest = buffer.latest(len(buffer))
    assert latest.labels.tolist() == list(range(added))[-capacity:]
    assert (latest.images.flatten() * 255).round().tolist() == latest.labels.tolist()


def test_a_buffer_survives_saving_and_leaves_out_non_answers(tmp_path):
    kept, restored = (ReplayBuffer((1, 1, 1), 2, CPU, 2, scores=True) for _ in range(2))
    for labels in ([0, -1], [1, -2, 0]):
        scores = np.float32([[-label, -5] for label in labels])
        kept.add(np.zeros((len(labels), 1, 1, 1), np.uint8), Answers(np.array(labels), scores))
    kept.save(Store(tmp_path), "buffer")
    restored.restore(Store(tmp_path), "buffer")
    assert restored.latest(2).labels.tolist() == [1, 0]
    assert restored.latest(2).scores.tolist() == [[-1, -5], [0, -5]]


def test_classes_left_out_rank_below_all_that_were_shown():
    scores = filled(torch.tensor([[-0.1, -4, torch.nan, -torch.inf]]))[0]
    assert scores[:2].tolist() == pytest.approx([-0.1, -4])
    assert -20 < scores[2] == scores[3] < -4


def test_one_hot_scores_are_not_regressed_on():
    assert MatchLogits.for_answers(Answers(np.array([0]), np.float32([[0, -np.inf, -np.inf]]))) is None


@pytest.mark.parametrize(("optimiser", "rate"), [("muon", 0.02), ("sgd", 0.05), ("adam", 0.003)])
def test_training_learns_the_answers_and_survives_saving(optimiser, rate, tmp_path):
    torch.manual_seed(0)
    (images, labels), buffer = Toy().images(80), ReplayBuffer((3, 8, 8), 4, CPU, 40, scores=False)
    images = images.transpose(0, 3, 1, 2)
    buffer.add(images[:40], Answers(labels[:40]))
    ensemble = Ensemble.build(["a"], (3, 8, 8), 4, CPU)
    Trainer(ensemble.members[0], optimiser).train(buffer.sample, match_labels, 1500, rate, lambda: None)
    ensemble.save(Store(tmp_path), (3, 8, 8), 4)
    loaded = Ensemble.learnt(Store(tmp_path), CPU)
    assert loaded.vote(loaded.logits(images[40:])).tolist() == labels[40:].tolist()


def test_jacobian_steps_up_the_labels_output_and_linear_steps_down_it():
    toy = Toy(classes=2)
    ensemble, samples = (
        Ensemble([toy.twin()], ["t"], CPU),
        Samples(torch.full((1, 3, 8, 8), 100 / 255), torch.tensor([0]), None),
    )
    differ = toy.patterns[0] != toy.patterns[1]
    uphill = 20 * toy.patterns[0][differ]
    assert np.array_equal(jacobian_queries(ensemble, samples, 20 / 255)[0][differ], 100 + uphill)
    for towards_class in (False, True):
        queries = linear_queries(ensemble, samples, 20 / 255, towards_class=towards_class, signed=True)
        assert np.array_equal(queries[0][differ], 100 - uphill)


def test_adam_takes_the_steps_of_torchs_own():
    torch.manual_seed(0)
    ours = torch.randn(4, 3, requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    adam, reference = Adam([ours], betas=(0.5, 0.9)), torch.optim.Adam([theirs], 0.1, betas=(0.5, 0.9))
    for _ in range(5):
        ours.grad = theirs.grad = torch.randn(4, 3)
        adam.step(0.1)
        reference.step()
    assert torch.allclose(ours, theirs, atol=1e-6)


def test_prioritised_replay_favours_hard_samples_and_follows_the_queue_as_it_wraps():
    torch.manual_seed(0)
    replays = PrioritisedReplay(ReplayBuffer((1, 1, 1), 9, torch.device("cpu"), 4, scores=False), untried=0.0)
    replays.add(np.zeros((3, 1, 1, 1), np.uint8), Answers(np.array([0, 1, 2])))
    replays.update(torch.tensor([0]), torch.tensor([1.0]), 1)
    replays.add(np.zeros((3, 1, 1, 1), np.uint8), Answers(np.array([3, -1, 4])))
    labels = replays.buffer.aged(replays.pick(1000)).labels
    assert set(labels.tolist()) == {1, 2, 3, 4}
    assert (labels == 2).float().mean() > 0.85


def test_grouped_samples_share_an_owner_also_after_saving(tmp_path):
    torch.manual_seed(0)
    saved, buffer = (ReplayBuffer((1, 1, 1), 5, CPU, 30, scores=False) for _ in range(2))
    owners = np.arange(47) % 5
    saved.add(np.zeros((47, 1, 1, 1), np.uint8), Answers(owners), owners)
    saved.save(Store(tmp_path), "answers")
    buffer.restore(Store(tmp_path), "answers")
    samples = buffer.sample_groups(99)
    groups = samples.labels.view(-1, GROUP)
    assert samples.grouped == 100
    assert (groups == groups[:, :1]).all()
    assert len(groups[:, 0].unique()) == 5


def test_an_error_that_varies_within_a_group_costs_far_more_than_one_that_does_not():
    samples = Samples(torch.zeros(GROUP, 1), torch.zeros(GROUP), torch.zeros(GROUP, 2), grouped=GROUP)
    steady = torch.tensor([[0.5, -0.5]] * GROUP)
    varying = steady * (-1) ** torch.arange(GROUP)[:, None]
    assert MatchLogits(1)(varying, samples) > 10 * MatchLogits(1)(steady, samples)


def test_a_softened_deep_network_answers_the_same_and_passes_less_gradient_through_its_branches():
    torch.manual_seed(0)
    network = build_network("public:vit_tiny_patch16_224", (3, 64, 64), 5).eval()
    twin, images = softened(network), torch.rand(2, 3, 64, 64, requires_grad=True)
    assert torch.allclose(twin(images), network(images), atol=1e-5)
    damped, whole = (torch.autograd.grad(each(images)[:, 0].sum(), images)[0].norm() for each in (twin, network))
    assert 0 < damped < 0.6 * whole


@pytest.mark.parametrize("sides", [(1, 1), (2, 7), (8, 8)])
def test_blurring_keeps_the_size_and_a_flat_image(sides):
    assert torch.allclose(blurred(torch.ones(2, 3, *sides)), torch.ones(2, 3, *sides))


@given(st.lists(st.sampled_from([(5, 3), (3, 9), (4, 2, 3, 3), (20, 1, 3, 3), (6, 6, 1, 1)]), min_size=1, max_size=4))
def test_muon_moves_weights_alike_whether_or_not_they_are_padded_into_one_stack(shapes):
    torch.manual_seed(0)
    starts = [torch.randn(shape) for shape in shapes]
    together, apart = ([start.clone() for start in starts] for _ in range(2))
    for one, other in zip(together, apart, strict=True):
        one.grad = other.grad = torch.randn_like(one)
    for stack in (_Stack(together), *(_Stack([weight]) for weight in apart)):
        stack.step(0.1)
    for start, one, other in zip(starts, together, apart, strict=True):
        assert (one - other).norm() < 0.01 * start.norm()
        assert float((one - start).norm()) == pytest.approx(0.1 * float(start.norm()), rel=1e-3)
        assert torch.vdot((one - start).flatten(), one.grad.flatten()) < 0


def test_muon_evens_out_the_step_of_a_large_weight():
    torch.manual_seed(0)
    start = torch.randn(512, 600)
    weight = start.clone()
    weight.grad = torch.randn(512, 600) * torch.linspace(1, 10, 512)[:, None]
    _Stack([weight]).step(0.1)
    rows = (weight - start).norm(dim=1)
    assert rows.max() < 2 * rows.min()
    assert torch.cosine_similarity(start - weight, weight.grad).min() > 0.8
