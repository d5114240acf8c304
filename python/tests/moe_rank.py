"""One rank of test_ranks.py: rl.MoE under tensor and expert parallelism."""

import contextlib
import copy
import itertools

import moe_oracle as oracle
import torch
import torch.distributed as dist
from moe_oracle import E4M3, FORMATS, PLAIN, bound_of, checkpoint, draw_routing, draw_tokens
from oracle import assert_close
from rank import DEVICE, RANK, RANKS, joined

import ridgeline as rl
from ridgeline._moe.shards import shard_of


@contextlib.contextmanager
def without_synchronising():
    if DEVICE == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    yield
    if DEVICE == "cuda":
        torch.cuda.set_sync_debug_mode("default")


def check_sharding(formats, tp, ep, group=None, **options):
    rank, ranks = dist.get_rank(group), tp * ep
    weights = checkpoint(formats, DEVICE, **options)
    whole, layer = rl.MoE(**weights), rl.MoE(**weights, tp=tp, ep=ep, group=group)
    x = draw_tokens(ranks, 7, 64, device=DEVICE)
    count = [7, 0, 1, 5][rank]
    with without_synchronising():
        results = layer(x[rank]), layer(x[rank, :count], max_tokens=8), layer(x, replicated=True)
    for right in whole(x).double(), oracle.moe(weights, x):
        for got, part in zip(results, (right[rank], right[rank, :count], right), strict=True):
            assert_close(got, part, bound_of(formats))

    # Only the first ranks' experts get tokens.
    ids, shares = (table[rank, :count] for table in draw_routing(ranks, 7, 3, experts=2, device=DEVICE))
    own, scale = x[rank, :count], torch.rand(ranks, 7).add(0.5).to(DEVICE)[rank, :count]
    given = {"x": own.to(E4M3), "scale_x": scale} if formats.startswith("e4m3") else {"x": own}
    with without_synchronising():
        out = layer(**given, expert_ids=ids - 1, expert_weights=shares, out_dtype=torch.float32, max_tokens=7)
    right = oracle.moe(weights, own.double() * scale[:, None] if "scale_x" in given else own, ids - 1, shares)
    assert_close(out, right, bound_of(formats))


def check_training(formats, tp, ep, **options):
    """Against the layer on one rank, given every rank's tokens."""
    tensors = checkpoint(formats, DEVICE, limit=None, **options)
    for name in "router_weight", "b1", *(["w2"] if formats == "bf16_bf16" else []):
        tensors[name].requires_grad_()
    whole, layer = rl.MoE(**tensors), rl.MoE(**copy.deepcopy(tensors), tp=tp, ep=ep)
    counts, x = [7, 0, 1, 5][:RANKS], draw_tokens(13, 64, device=DEVICE)
    x, start = x[: sum(counts)].requires_grad_(), sum(counts[:RANK])
    own = slice(start, start + counts[RANK])
    shard = shard_of(RANK, tp, ep, len(tensors["b1"]), tensors["b1"].shape[1] // 2)
    hidden = slice(32 * shard.blocks.start, 32 * shard.blocks.stop)

    def gradients(module, tokens, **call):
        loss = module(tokens, **call).float().square().sum()
        return torch.autograd.grad(loss, [x, *module.parameters()], materialize_grads=True)

    dx, drouter, db1, *dw2 = gradients(whole, x)
    right = (
        dx,
        drouter,
        db1[shard.experts, 2 * hidden.start : 2 * hidden.stop],
        *(w[shard.experts, :, hidden] for w in dw2),
    )
    with without_synchronising():
        apart, together = gradients(layer, x[own], max_tokens=8), gradients(layer, x, replicated=True)
    for partial in apart[:2]:
        dist.all_reduce(partial)
    for got, wanted in zip((*apart, *together), 2 * right, strict=True):
        assert_close(got.flatten(), wanted.double().flatten(), bound_of(formats))


def check_memory():
    weights = checkpoint("bf16_bf16", DEVICE, experts=8, hidden=128)
    for split in {"tp": RANKS}, {"ep": RANKS}:
        held = sum(buffer.untyped_storage().nbytes() for buffer in rl.MoE(**weights, **split).buffers())
        assert held < 1.1 * (weights["w1"].nbytes + weights["w2"].nbytes) / RANKS


def refusal(error, function):
    try:
        function()
    except error as refused:
        return str(refused)
    return ""


def check_modes():
    weights = checkpoint("bf16_mxfp4", DEVICE)
    assert "group's size" in refusal(ValueError, lambda: rl.MoE(**weights, tp=RANKS, ep=2))
    in_blocks = checkpoint("e4m3_blocks", DEVICE, hidden=32 * RANKS)
    assert "multiples of 128" in refusal(ValueError, lambda: rl.MoE(**in_blocks, tp=RANKS))
    layer, x = rl.MoE(**weights, ep=RANKS), draw_tokens(RANKS, 2, 3, 64, device=DEVICE)[RANK]
    in_fp8 = rl.MoE(**checkpoint("e4m3_mxfp4", DEVICE), ep=RANKS)
    assert "for inference" in refusal(NotImplementedError, lambda: in_fp8(x.clone().requires_grad_()).sum().backward())
    assert layer(x[:0]).shape == (0, 3, 64)

    def both_ways(x):
        return layer(x, max_tokens=8), layer(torch.ones_like(x), replicated=True)

    with torch.inference_mode():
        eager = both_ways(x)
    if RANKS == 2 and DEVICE == "cpu":  # compiling takes seconds in each rank
        assert all(map(torch.equal, torch.compile(both_ways, fullgraph=True, backend="aot_eager")(x), eager))
    if DEVICE == "cuda":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            captured = both_ways(x)
        x.neg_()
        graph.replay()
        assert all(map(torch.equal, captured, both_ways(x)))
        graph.reset()  # NCCL keeps a communicator until its graphs are gone


def main():
    # Neither 7 experts nor 5 blocks divide evenly, and 1 of either leaves ranks with nothing.
    layers = [
        {"experts": 7, "hidden": 160},
        {"gate_order": "stacked", "biases": False, **PLAIN},
        {"experts": 1, "hidden": 32, "top_k": 1},
    ]
    cut_anywhere = [formats for formats in FORMATS if formats != "e4m3_blocks"]
    cases = list(itertools.product((tp for tp in (1, 2, 4) if tp <= RANKS), cut_anywhere, layers))
    # Ranks that share a card take turns on it, so each collective is slow. A fifth of the cases covers each option.
    for tp, formats, options in cases[:: 5 if DEVICE == "cuda" else 1]:
        check_sharding(formats, tp, RANKS // tp, **options)
    check_sharding("e4m3_blocks", RANKS, 1, hidden=512, gate_order="stacked")
    check_sharding("e4m3_blocks", RANKS // 2, 2, hidden=256)
    for scale in torch.tensor(0.1), torch.rand(6).add(1) / 12:
        check_sharding("e4m3_e4m3", RANKS // 2, 2, scale1=scale.to(DEVICE), scale2=scale.to(DEVICE))
    if RANKS == 4:
        pairs = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])]
        check_sharding("bf16_mxfp4", 2, 1, pairs[RANK % 2])
    check_training("bf16_bf16", RANKS // 2, 2, experts=7, hidden=160)
    check_training("bf16_mxfp4", RANKS, 1, hidden=32)  # which leaves ranks with nothing
    check_memory()
    check_modes()


if __name__ == "__main__":
    with joined():
        main()
