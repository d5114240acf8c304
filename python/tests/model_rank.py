"""One rank of test_ranks.py: patched models under FSDP2, DDP and Transformers' tensor and expert parallelism."""

import copy
import inspect
from pathlib import Path

import torch
import torch.distributed as dist
from checkpoints import load_widened, write_gpt_oss
from rank import DEVICE, RANK, RANKS, STORE, joined
from tiny_models import assert_near, assert_same_gradients, error_of, gradients_of, in_fp32, tiny, tokens, transformers
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh
from transformers.distributed import DistributedConfig

import ridgeline as rl
from ridgeline import _native
from ridgeline.transformers import _layers

_layers.hopper_cards = lambda: (None, 0)  # so that linear layers are replaced on any device


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def whole_gradients(model, ids):
    model.zero_grad()
    model(ids, labels=ids).loss.backward()
    return {name: whole(parameter.grad).flatten() for name, parameter in model.named_parameters()}


def kernel_calls(call):
    return len(_native.trace_kernels(call).split("; "))


def shard(model):
    mesh = init_device_mesh(DEVICE, (RANKS,))
    for module in *model.model.layers, model.model.norm, model.lm_head, model:
        fully_shard(module, mesh=mesh)
    return model


def updates_of(model, ids):
    """Of two steps, each with an evaluation before it."""
    values = lambda: torch.cat([whole(p.detach()).float().flatten() for p in model.parameters()])  # noqa: E731
    before, optimizer = values(), torch.optim.AdamW(model.parameters(), lr=0.02, eps=1e-2, fused=True)
    for _ in range(2):
        with torch.no_grad():
            model.eval()(ids)
        model.train()(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return values() - before


def check_fsdp(kind, patch_first, **settings):
    stock, ids = tiny(kind, DEVICE, **settings), tokens(DEVICE, 2 * RANKS)[RANK::RANKS]
    model, unsharded = copy.deepcopy(stock), copy.deepcopy(stock)
    for step in (rl.patch, shard) if patch_first else (shard, rl.patch):
        step(model)
    rl.patch(unsharded)
    with torch.no_grad():
        assert torch.equal(model(ids).logits, unsharded(ids).logits)
    model.reshard()
    assert error_of(updates_of(model, ids), updates_of(shard(stock), ids)) < 0.15
    rl.unpatch(model)
    assert not _native.trace_kernels(lambda: model(ids))
    assert not any("ridgeline" in inspect.unwrap(type(one).forward).__module__ for one in model.modules())


def check_the_fused_loss_under_fsdp():
    """The head belongs to the root, which frees its weight before the caller reads the logits."""
    stock, ids = tiny("llama", DEVICE, torch.float32), tokens(DEVICE, 2 * RANKS)
    model, own = copy.deepcopy(stock), ids[RANK::RANKS]
    rl.patch(model)
    for module in *model.model.layers, model:
        fully_shard(module, mesh=init_device_mesh(DEVICE, (RANKS,)), reshard_after_forward=True)
    outputs = model(own, labels=own)
    assert outputs.logits._memory.value is None
    outputs.loss.backward()
    assert error_of(outputs.logits, stock(own).logits) < 1e-5
    assert error_of(whole(model.lm_head.weight.grad).flatten(), gradients_of(stock, ids)["lm_head.weight"]) < 1e-4


def check_ddp():
    model, ids = tiny("llama", DEVICE), tokens(DEVICE, 2 * RANKS)
    right = gradients_of(in_fp32(model), ids)
    rl.patch(model)
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    wrapped(ids[RANK::RANKS], labels=ids[RANK::RANKS]).loss.backward()
    assert_same_gradients({name: parameter.grad.flatten() for name, parameter in model.named_parameters()}, right)


def folder_with(name, write):
    folder = Path(f"{STORE}-{name}-{RANK}")
    folder.mkdir()
    write(folder)
    return folder


def save(model, folder):
    """save_pretrained would write only on the first rank."""
    from safetensors.torch import save_file

    model.config.save_pretrained(folder)
    save_file(model.state_dict(), folder / "model.safetensors")


def check_tensor_parallelism(kind, **settings):
    stock, ids = tiny(kind, DEVICE, **settings), tokens(DEVICE)
    folder, exact = folder_with(kind, lambda folder: save(stock, folder)), in_fp32(stock)
    model = rl.from_pretrained(folder, distributed_config=DistributedConfig(tp_size=RANKS))
    assert hasattr(model.model.layers[0].self_attn.q_proj.weight, "placements")
    rl.patch(stock)
    with torch.no_grad():
        assert_near(model(ids).logits, exact(ids).logits)
        assert kernel_calls(lambda: model(ids)) == kernel_calls(lambda: stock(ids))
    assert_same_gradients(whole_gradients(model.train(), ids), gradients_of(exact, ids))


def check_mxfp4_under_expert_parallelism():
    tensors = {}
    folder = folder_with("mxfp4", lambda folder: tensors.update(write_gpt_oss(folder, top_k=4)))
    by_experts = {"ep_size": RANKS} if hasattr(DistributedConfig, "ep_size") else {"enable_expert_parallel": True}
    model, ids = (
        rl.from_pretrained(folder, distributed_config=DistributedConfig(tp_size=RANKS, **by_experts)),
        tokens(DEVICE),
    )
    assert len(model.model.layers[0].mlp.experts.down_proj.to_local()) == 4 // RANKS
    with torch.no_grad():
        assert_near(model(ids).logits, in_fp32(load_widened(folder, DEVICE))(ids).logits)
    name = "model.layers.0.mlp.experts.down_proj_scales"
    assert torch.equal(whole(model.state_dict()[name]).cpu(), tensors[name])


with joined():
    transformers.logging.disable_progress_bar()
    check_fsdp("qwen3_moe", patch_first=True, head_dim=64)
    check_fsdp("gpt_oss", patch_first=False)
    check_the_fused_loss_under_fsdp()
    check_ddp()
    check_tensor_parallelism("qwen3", head_dim=64)
    check_tensor_parallelism("qwen2_moe")
    check_mxfp4_under_expert_parallelism()
    dist.barrier()
