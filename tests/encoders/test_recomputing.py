"""Each result is compared with that of torch's own layers, which small batches go through."""

import copy
import weakref
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from ssl_lightning.core.network import fixed_statistics
from ssl_lightning.encoders import WideResNet, recomputing


@pytest.fixture
def network():
    torch.manual_seed(0)
    network = WideResNet(depth=10, widen=1)
    for layer in network.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.normal_(layer.weight)
            nn.init.normal_(layer.bias)
            layer.weight.data[0] = 0  # so that its output says nothing of its input
    return network


def once(network, images):
    network(images).square().mean().backward()


def twice(network, images):
    loss = network(images).square().mean()
    loss.backward(retain_graph=True)
    loss.backward()


def gradient_penalty(network, images):
    (slopes,) = torch.autograd.grad(network(images).square().mean(), images, create_graph=True)
    slopes.norm().backward()


@pytest.mark.parametrize("differentiate", [once, twice, gradient_penalty])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("statistics", [nullcontext, fixed_statistics])
def test_gradients_and_statistics_are_those_of_the_plain_layers(
    network, differentiate, layout, statistics, monkeypatch
):
    images = torch.randn(4, 3, 8, 12).to(memory_format=layout).requires_grad_()
    results = []
    for min_bytes in (recomputing.MIN_BYTES, 0):
        monkeypatch.setattr(recomputing, "MIN_BYTES", min_bytes)
        trained = copy.deepcopy(network).to(memory_format=layout)
        with statistics(trained):
            differentiate(trained, images)
        results.append((trained.state_dict(), [weight.grad for weight in trained.parameters()]))
    assert_close(*results, atol=1e-5, rtol=1e-4)


def test_a_norm_that_rests_keeps_its_statistics(network, monkeypatch):
    monkeypatch.setattr(recomputing, "MIN_BYTES", 0)
    norm = network[1].residual[1].eval()
    network(torch.randn(4, 3, 8, 8))
    assert not norm.running_mean.any()


@pytest.mark.parametrize(("in_bf16", "num_kept"), [(False, 0), (True, 6)])
def test_only_float32_activations_are_freed_before_the_backward_pass(
    network, in_bf16, num_kept, monkeypatch
):
    monkeypatch.setattr(recomputing, "MIN_BYTES", 0)
    activations = []

    def note(_, inputs):
        activations.append(weakref.ref(inputs[0].untyped_storage()))

    for block in [*network][1:4]:
        block.residual[0].register_forward_pre_hook(note)
        block.residual[3].register_forward_pre_hook(note)
    with torch.autocast("cpu", enabled=in_bf16):
        features = network(torch.randn(4, 3, 8, 8))
    assert features.requires_grad and len(activations) == 6
    assert sum(storage() is not None for storage in activations) == num_kept


def test_the_compiler_still_traces_the_network_whole(network, monkeypatch):
    monkeypatch.setattr(recomputing, "MIN_BYTES", 0)
    block = network[2]
    x = torch.randn(4, 16, 8, 8, requires_grad=True)
    assert_close(torch.compile(block, backend="eager", fullgraph=True)(x), block(x))
