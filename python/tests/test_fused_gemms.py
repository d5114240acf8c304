"""The GEMMs that gather tokens, apply a gate or summarise logits. Only sizes of several waves reach them."""

import copy

import pytest
import torch
import torch.nn.functional as F
from moe_oracle import PLAIN
from oracle import BOUNDS, SLACK, check
from test_cross_entropy import leaves as head_leaves
from test_cross_entropy import right_loss, targets
from test_moe_training import both, leaves
from transformers import LlamaConfig, LlamaForCausalLM, Phi3Config, Phi3ForCausalLM

import ridgeline as rl
from ridgeline import _native
from ridgeline._ops.gated_mlp import gated_mlp
from ridgeline.transformers import _layers

HALVES = [torch.bfloat16, torch.float16]


def expect(kernels, call, device="cuda"):
    trace = _native.trace_kernels(call)
    if device == "cuda" and torch.cuda.get_device_capability() == (9, 0):
        assert [name for name in kernels if name not in trace.split()] == [], trace


def right_mlp(x, last, *first):
    gate, up = F.linear(x, torch.cat(first)).chunk(2, -1)
    return F.linear(F.silu(gate) * up, last)


def mlp_leaves(device, dtype, tokens, width, hidden, stacked):
    shapes = [(width, hidden), *([(2 * hidden, width)] if stacked else [(hidden, width)] * 2)]
    weights = [torch.randn(shape, device=device) * shape[1] ** -0.5 for shape in shapes]
    return [one.to(dtype).requires_grad_() for one in (torch.randn(*tokens, width, device=device), *weights)]


@pytest.mark.parametrize("frozen", [(), (0,), (1, 2), (2,)], ids=str)
@pytest.mark.parametrize("stacked", [False, True])
def test_a_small_mlp(device, stacked, frozen):
    inputs = mlp_leaves(device, torch.bfloat16, (2, 9), 40, 53, stacked)
    inputs = [one.requires_grad_(i not in frozen) for i, one in enumerate(inputs)]
    check(lambda *tensors: gated_mlp(*tensors).mul_(1), right_mlp, inputs, SLACK * BOUNDS[torch.bfloat16])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize(
    ("tokens", "width", "hidden", "stacked"),
    [(4000, 72, 2040, False), (2020, 2056, 4136, True), (8192, 1024, 1536, False), (500, 704, 16808, False)],
)
def test_a_large_mlp(dtype, tokens, width, hidden, stacked):
    inputs = mlp_leaves("cuda", dtype, (2, tokens // 2), width, hidden, stacked)
    expect(["sm90_gated", "sm90_gated_backward"], lambda: check(gated_mlp, right_mlp, inputs, SLACK * BOUNDS[dtype]))
    with torch.no_grad():
        inferred = gated_mlp(*inputs)
    assert torch.equal(inferred, gated_mlp(*inputs))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("gate", [{"limit": 50.0}, PLAIN | {"gate_order": "stacked"}], ids=str)
@pytest.mark.parametrize(("width", "hidden", "biases"), [(200, 264, True), (1600, 384, False), (512, 744, True)])
def test_experts(dtype, gate, width, hidden, biases):
    """The experts have from no rows to several tiles, and some slots name none."""
    ids = (torch.rand(1500, 4, device="cuda") ** 3 * 42).long() - 1
    inputs = leaves("cuda", dtype, 1500, 4, 48, width, hidden, biases)
    kernels = ["sm90_gated", "sm90_gated_backward", "sm90_gathering"]
    expect(kernels, lambda: check(*both(ids, **gate), inputs, SLACK * BOUNDS[dtype]))
    first, second = (torch.autograd.grad(both(ids, **gate)[0](*inputs).sum(), inputs) for _ in range(2))
    assert all(map(torch.equal, first, second))


def test_saved_tensors_may_come_back_in_another_layout(device):
    def scattered(tensor):
        return torch.stack([tensor, tensor], -1)[..., 1]

    tokens, hidden = (2048, 2304) if device == "cuda" else (9, 24)
    ids, bound = torch.randint(48, (tokens, 2), device=device), SLACK * BOUNDS[torch.bfloat16]
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.detach(), scattered):
        check(gated_mlp, right_mlp, mlp_leaves(device, torch.bfloat16, (tokens,), 64, hidden, False), bound)
        check(*both(ids, limit=50.0), leaves(device, torch.bfloat16, tokens, 2, 48, 64, hidden // 6), bound)


@pytest.mark.gpu
def test_a_token_that_is_not_finite_spoils_only_its_own_experts():
    ids = torch.randint(1, 48, (1500, 4), device="cuda")
    ids[0] = 0
    x, *rest = leaves("cuda", torch.bfloat16, 1500, 4, 48, 256, 384)
    x = x.detach().index_fill(0, ids.new_zeros(1), torch.nan).requires_grad_()
    out = both(ids)[0](x, *rest)
    for one in out, *torch.autograd.grad(out, [x, *rest], out.detach()):
        assert one[1:].isfinite().all() and one[0].isnan().any()


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", HALVES, ids=str)
@pytest.mark.parametrize("options", [{}, {"reduction": "none", "z_loss": 0.01}], ids=str)
@pytest.mark.parametrize(("tokens", "width", "classes"), [(1019, 136, 16808), (2040, 1600, 8200)])
def test_a_head(dtype, options, tokens, width, classes):
    target = targets("cuda", (tokens,), classes)
    x, weight, bias = head_leaves("cuda", dtype, (tokens, width), (classes, width), (classes,))
    with torch.no_grad():
        bias[64:200] = -torch.inf
    target[(target >= 64) & (target < 200)] = classes - 1
    scale = 1 if options else 1024  # or fp16's gradients would vanish

    def ours(x, weight, bias):
        return scale * rl.linear_cross_entropy(x, weight, target, bias=bias, **options)

    def right(x, weight, bias):
        return scale * right_loss(x @ weight.T + bias, target, **options)

    expect(["sm90_logits"], lambda: check(ours, right, [x, weight, bias], BOUNDS[dtype]))


@pytest.mark.gpu
@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize(("config", "kind"), [(LlamaConfig, LlamaForCausalLM), (Phi3Config, Phi3ForCausalLM)])
def test_a_patched_mlp_is_fused_unless_a_layer_is_hooked(config, kind, autocast):
    if not _layers.hopper_cards():
        pytest.skip("linear layers are patched only on Hopper")
    sizes = {"hidden_size": 128, "intermediate_size": 2048, "num_hidden_layers": 1, "num_attention_heads": 2}
    dtype = torch.float32 if autocast else torch.bfloat16
    model = kind(config(**sizes, vocab_size=64, pad_token_id=0)).to("cuda", dtype)
    exact = copy.deepcopy(model.model.layers[0].mlp).double()
    rl.patch(model)
    mlp, x = model.model.layers[0].mlp, torch.randn(2, 2048, 128, device="cuda", dtype=dtype, requires_grad=True)

    def results(module, x):
        with torch.autocast("cuda", torch.bfloat16, enabled=autocast):
            out = module(x)
        return out, *torch.autograd.grad(out.square().sum(), [x, *module.parameters()])

    expect(["sm90_gated", "sm90_gated_backward"], lambda: results(mlp, x))
    for got, right in zip(results(mlp, x), results(exact, x.double()), strict=True):
        assert (got - right).norm() < SLACK * BOUNDS[torch.bfloat16] * right.norm()
    mlp.down_proj.register_forward_hook(lambda *call: call[2] * 0)
    assert not results(mlp, x)[0].any()
