"""The layer under autograd, autocast, tracing and graph capture, and as a module."""

import copy
import io
from pathlib import Path

import moe_oracle as oracle
import pytest
import torch
from moe_oracle import BF16, FORMATS, PLAIN, bound_of, checkpoint, draw_routing, draw_tokens
from oracle import assert_close

import ridgeline as rl

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("name", ["x", "router_weight", "b2"])
def test_a_gradient_through_fp8_activations_is_refused(device, name):
    weights = checkpoint("e4m3_mxfp4", device)
    x = draw_tokens(5, 64, device=device)
    plain = rl.MoE(**weights)(x)
    weights.get(name, x).requires_grad_()
    layer = rl.MoE(**weights)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            assert torch.equal(layer(x), plain) and torch.equal(rl.MoE(**weights)(x), plain)
    with pytest.raises(NotImplementedError, match="MoE is for inference"):
        layer(x).sum().backward()


def test_routing_has_no_gradient():
    _, weights = rl.moe_route(torch.randn(3, 8, requires_grad=True))
    with pytest.raises(NotImplementedError, match="moe_route is for inference"):
        weights.sum().backward()


def test_autocast_gives_the_layer_bf16(device):
    layer, x = rl.MoE(**checkpoint("bf16_mxfp4", device)), torch.randn(5, 64, device=device)
    with torch.autocast(device, torch.float16):
        out = layer(x)
    assert torch.equal(out, layer(x.to(BF16)))


def reloaded(layer):
    file = io.BytesIO()
    torch.save(layer, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.mark.parametrize("formats", FORMATS)
def test_casting_copying_and_moving_change_no_result(device, formats):
    layer, x = rl.MoE(**checkpoint(formats, device)), draw_tokens(5, 64, device=device)
    out = layer(x)
    for other in torch.nn.Sequential(copy.deepcopy(layer)).half(), reloaded(layer):
        assert torch.equal(other(x), out)
    assert_close(layer.to("cpu", torch.float32)(x.cpu()), out.double().cpu(), bound_of(formats))


@pytest.mark.parametrize("options", [{}, {"gate_order": "stacked", "biases": False, **PLAIN}], ids=["gpt-oss", "plain"])
@pytest.mark.parametrize("formats", FORMATS)
def test_a_state_dict_carries_the_whole_layer(device, formats, options):
    saved, loaded = (rl.MoE(**checkpoint(formats, device, **options)) for _ in range(2))
    x = draw_tokens(5, 64, device=device)
    loaded.load_state_dict(saved.state_dict())
    assert torch.equal(loaded(x), saved(x))
    with pytest.raises(RuntimeError, match=r"(?s)Missing key.*experts\.down_proj"):
        loaded.load_state_dict({})


@pytest.mark.parametrize("activations", [BF16, torch.float8_e4m3fn], ids=str)
@pytest.mark.parametrize("spread", [1, 26, 27, 126, 127, 255])
def test_every_bit_of_mxfp4_comes_back(device, monkeypatch, activations, spread):
    """Only one expert has that spread of scales, and each is packed apart."""
    monkeypatch.setattr("ridgeline._moe.packing._CHUNK_BYTES", 1)
    weights = checkpoint("bf16_mxfp4", "cpu", hidden=96, gate_order="stacked") | {"activation_dtype": activations}
    for blocks, scales in weights["w1"], weights["w2"]:
        blocks[:, 1::3, 1] &= 0x88  # zeros of either sign, whose scale may be anything
        scales[:, 1::3, 1].random_(255)
        scales[3, 0], scales[3, 0, 0] = 0, spread
    layer = rl.MoE(**weights, device=device)
    state = layer.state_dict()
    for name, w in ("gate_up_proj", weights["w1"]), ("down_proj", weights["w2"]):
        assert torch.equal(state[f"experts.{name}_blocks"], w.blocks)
        assert torch.equal(state[f"experts.{name}_scales"], w.scales)
    x, ids = draw_tokens(5, 64, device="cpu"), torch.tensor([[0, 5]] * 5)
    got = layer(x.to(device), expert_ids=ids.to(device), expert_weights=torch.ones(5, 2, device=device))
    right = oracle.moe(weights, x, ids, torch.ones(5, 2))
    assert_close(got.cpu(), right, bound_of("bf16_mxfp4" if activations == BF16 else "e4m3_mxfp4"))


def test_mxfp4_that_does_not_fit_is_refused_by_name():
    layer = rl.MoE(**checkpoint("bf16_mxfp4", "cpu"))
    state = layer.state_dict()
    with pytest.raises(RuntimeError, match=r"down_proj_scales is torch.uint8 \[1, 64, \d\]; it must be"):
        layer.load_state_dict(state | {"experts.down_proj_scales": state["experts.down_proj_scales"][:1]})
    del state["experts.down_proj_blocks"]
    with pytest.raises(RuntimeError, match="load only together"):
        layer.load_state_dict(state, strict=False)


@pytest.mark.parametrize(("formats", "options"), [("e4m3_mxfp4", {}), ("e4m3_e4m3", PLAIN)])
def test_one_graph_serves_all_token_counts(device, formats, options):
    layer = rl.MoE(**checkpoint(formats, device, **options))

    def both_routers(x):
        ids, weights = rl.moe_route(x[..., :6], top_k=2)
        return layer(x), layer(x, expert_ids=ids.long(), expert_weights=weights, out_dtype=torch.float32)

    compiled = torch.compile(both_routers, fullgraph=True, dynamic=True, backend="aot_eager")
    for tokens, stance in (5, "default"), (19, "fail_on_recompile"):
        x = draw_tokens(3, tokens, 64, device=device)
        with torch.compiler.set_stance(stance):
            assert all(map(torch.equal, compiled(x), both_routers(x)))


def test_inductor_and_export(device):
    layer, x = rl.MoE(**checkpoint("bf16_mxfp4", device)), draw_tokens(2, 5, 64, device=device)
    with torch.inference_mode():
        assert torch.equal(torch.compile(layer, fullgraph=True)(x), layer(x))
    assert torch.equal(torch.export.export(layer, (x,)).module()(x), layer(x))


def test_opcheck(device):
    w = torch.randn(3, 64, device=device)
    ops = torch.ops.ridgeline
    torch.library.opcheck(ops.moe_route.default, (w, 4, "auto"))
    torch.library.opcheck(ops.quantize_mxfp4.default, (w, "ocp", "auto"))
    torch.library.opcheck(ops.dequantize_mxfp4.default, (*rl.quantize_mxfp4(w), None, "auto"))


@pytest.mark.gpu
@pytest.mark.parametrize("formats", FORMATS)
def test_a_replay_follows_the_routing(formats):
    weights = checkpoint(formats, "cuda")
    layer = rl.MoE(**weights)
    x = draw_tokens(300, 64, device="cuda")
    ids, shares = draw_routing(300, 2, experts=6, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        routed, directed = layer(x), layer(x, expert_ids=ids, expert_weights=shares)
    for experts in 1, 6:
        x.copy_(draw_tokens(300, 64, device="cuda"))
        ids.random_(experts)
        graph.replay()
        assert torch.equal(routed, layer(x))
        assert_close(directed, oracle.moe(weights, x, ids, shares), bound_of(formats))


@pytest.mark.gpu
def test_a_checkpoint_on_the_host_is_packed_without_a_wide_copy():
    weights = checkpoint("e4m3_mxfp4", "cpu", experts=8, hidden=1024, width=1024)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    layer = rl.MoE(**weights, device="cuda")
    assert torch.cuda.max_memory_allocated() - before < 1.5 * 8 * 3 * 1024 * 1024
    x = draw_tokens(3, 1024, device="cpu")
    assert_close(layer(x.cuda()).cpu(), oracle.moe(weights, x), bound_of("e4m3_mxfp4"))


def test_a_pickle_of_the_first_release_opens(device):
    layer, x, y = torch.load(Path(__file__).parent / "stored/moe-0.1.0.pt", device, weights_only=False)
    assert_close(layer(x), y.double(), bound_of("bf16_bf16"))
    assert len(layer.state_dict()) == 6
