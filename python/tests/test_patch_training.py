"""What a patched model fuses in training: residuals, the norms of heads, and the gradients of q, k and v."""

import copy
import pickle
from collections import Counter

import pytest
import torch
from any_model import small_config, small_model
from oracle import assert_close
from tiny_models import assert_near, assert_same_gradients, error_of, gradients_of, in_fp32, ops_in, tiny, tokens

import ridgeline as rl
from ridgeline import _native

STREAM, HEADS, ALIAS, ADD = (
    *(f"Ridgeline{name}Backward" for name in ("NormOnStream", "NormRope", "MatmulAndAlias")),
    "AddBackward0",
)


@pytest.fixture(autouse=True)
def linear_layers_on_any_device(monkeypatch):
    monkeypatch.setattr("ridgeline.transformers._layers.hopper_cards", lambda: (None, 0))


@pytest.fixture
def added_products(monkeypatch):
    calls, own = [], _native.add_product
    monkeypatch.setattr(_native, "add_product", lambda *given: calls.append(given[0].shape) or own(*given))
    return calls


def pair(kind, device, dtype=torch.bfloat16, **settings):
    """A patched model in training, and the stock one in fp32."""
    model = tiny(kind, device, dtype, **{"head_dim": 64, "use_cache": False} | settings).train()
    exact = in_fp32(model)
    rl.patch(model)
    return model, exact


def nodes_behind(tensor):
    seen, unread = set(), [tensor.grad_fn]
    while unread:
        if (node := unread.pop()) is not None and node not in seen:
            seen.add(node)
            unread += [before for before, _ in node.next_functions]
    return Counter(node.name() for node in seen)


def fused_in(model, ids):
    nodes = nodes_behind(model.base_model(ids)[0])
    return nodes[STREAM], nodes[HEADS], nodes[ALIAS]


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3", "qwen3_moe", "gpt_oss"])
def test_a_step_is_fused_and_right(device, kind, added_products):
    (model, exact), ids = pair(kind, device), tokens(device)
    assert fused_in(model, ids) == (4, 4 if "qwen3" in kind else 0, 6)
    assert_same_gradients(gradients_of(model, ids), gradients_of(exact, ids))
    assert len(added_products) == 4


def test_only_a_layers_last_addition_is_left_to_torch(device):
    model, _ = pair("qwen3", device)
    assert nodes_behind(model.model(tokens(device))[0])[ADD] == 2


@pytest.mark.parametrize(
    ("kind", "streams", "heads"),
    [("gemma3_text", 4, 4), ("granite", 4, 0), ("cohere", 2, 0), ("olmo", 4, 0), ("olmo2", 0, 0), ("phi3", 4, 0)],
)
def test_other_families_fuse_what_they_have(device, kind, streams, heads):
    exact, ids = small_model(small_config(kind, **{"head_dim": 64} if heads else {})).to(device), tokens(device)
    model = copy.deepcopy(exact).bfloat16()
    rl.patch(model)
    assert fused_in(model, ids)[:2] == (streams, heads)
    assert_same_gradients(gradients_of(model, ids), gradients_of(exact, ids))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_changes_no_bit_of_the_loss(device, reentrant, added_products):
    (model, exact), ids = pair("qwen3", device), tokens(device)
    right = model(ids, labels=ids).loss
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert torch.equal(model(ids, labels=ids).loss, right)
    runs = []
    model.model.layers[0].mlp.register_forward_pre_hook(lambda *_: runs.append(1))
    assert_same_gradients(gradients_of(model, ids), gradients_of(exact, ids))
    assert (len(runs), len(added_products)) == (2, 4)
    assert "norm_rope_backward" in ops_in(lambda: gradients_of(model, ids))


def test_batch_invariance_gives_training_the_bits_of_inference(device):
    (model, exact), ids = pair("qwen3", device), tokens(device)
    with rl.batch_invariant():
        with torch.no_grad():
            right = model.eval()(ids).logits
        model.train().gradient_checkpointing_enable({"use_reentrant": False})
        outputs = model(ids, labels=ids)
        assert torch.equal(outputs.logits, right)
    outputs.loss.backward()  # whose layers run again outside the block
    got = {name: parameter.grad.flatten() for name, parameter in model.named_parameters()}
    assert_same_gradients(got, gradients_of(exact, ids))


def test_autocast_keeps_the_stream_in_fp32(device):
    (model, exact), ids = pair("qwen3", device, torch.float32), tokens(device)
    with torch.autocast(device, torch.bfloat16):
        assert fused_in(model, ids) == (4, 0, 0)
        states, got = model(ids, output_hidden_states=True).hidden_states, gradients_of(model, ids)
    assert [state.dtype for state in states] == [torch.float32] * 3
    assert_same_gradients(got, gradients_of(exact, ids))


def test_hidden_states_are_ordinary_tensors_with_their_whole_gradients(device):
    def states_and_gradients(model):
        outputs = model(ids, labels=ids, output_hidden_states=True)
        return *outputs.hidden_states, *torch.autograd.grad(outputs.loss, outputs.hidden_states[:2])

    (model, exact), ids = pair("qwen3", device), tokens(device)
    for got, right in zip(states_and_gradients(model), states_and_gradients(exact), strict=True):
        assert type(got) is torch.Tensor and error_of(got, right) < 0.1
    assert fused_in(model, ids) == (4, 4, 6)


def hooked(module):
    module.register_forward_hook(lambda _, x, out: out * 0.25)


def pre_hooked(module):
    module.register_forward_pre_hook(lambda _, x: x[0].flip(-1))


def wrapped(module):
    own = module.forward
    module.forward = lambda x: 0.25 * own(x)


def given_another_eps(module):
    module.variance_epsilon = 9.0


def given_another_class(module):
    module.__class__ = type("Other", (type(module),), {"forward": lambda self, x: x * self.weight * 0.25})


@pytest.mark.parametrize("change", [hooked, pre_hooked, wrapped, given_another_eps, given_another_class])
@pytest.mark.parametrize(
    ("name", "fused"),
    [("input_layernorm", (3, 4, 6)), ("post_attention_layernorm", (3, 4, 6)), ("self_attn.k_norm", (4, 2, 6))],
)
def test_a_change_to_a_norm_takes_effect(device, change, name, fused):
    (model, exact), ids = pair("qwen3", device), tokens(device)
    before = model(ids).logits
    for one in model, exact:
        change(one.model.layers[0].get_submodule(name))
    assert fused_in(model, ids) == fused
    assert error_of(before, exact(ids).logits) > 0.08
    assert_same_gradients(gradients_of(model, ids), gradients_of(exact, ids))


def test_a_projection_that_writes_to_its_input_ends_the_sharing(device):
    model, exact = pair("llama", device)
    for one in model, exact:
        attention = one.requires_grad_(False).model.layers[0].self_attn
        attention.q_proj.register_forward_pre_hook(lambda _, x: x[0].mul_(2))
    x = torch.randn(2, 5, 64, device=device).bfloat16()
    got, right = (
        torch.autograd.grad(one(inputs_embeds=leaf).logits.float().sin().sum(), leaf)[0]
        for one, leaf in ((model, x.clone().requires_grad_()), (exact, x.float().requires_grad_()))
    )
    assert error_of(got, right) < 0.1


def test_a_gradient_through_one_projection_alone_and_a_second_pass(device):
    (model, exact), ids, values = pair("qwen2", device), tokens(device), []
    found = []
    for one in model, exact:
        one.model.layers[0].self_attn.v_proj.register_forward_hook(lambda _, x, out: values.append(out))
        loss, weight = one(ids, labels=ids).loss, one.model.layers[0].input_layernorm.weight
        roots = values[-1].float().square().sum(), loss, loss
        found.append([torch.autograd.grad(root, weight, retain_graph=True)[0] for root in roots])
    assert all(error_of(got, right) < 0.1 for got, right in zip(*found, strict=True))


def test_lora_trains_on_the_fused_paths(device, added_products):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    model, ids = peft.get_peft_model(tiny("qwen3", device, head_dim=64), config).train(), tokens(device)
    exact = in_fp32(model)
    rl.patch(model)
    for one in model, exact:
        one(ids, labels=ids).loss.backward()
    pairs = [both for both in zip(model.parameters(), exact.parameters(), strict=True) if both[0].requires_grad]
    assert len(pairs) == 8 and all(error_of(got.grad, right.grad) < 0.1 for got, right in pairs)
    assert len(added_products) == 2  # the first layer's input needs no gradient
    assert nodes_behind(model(ids).logits)[HEADS] == 3


def add_a_second_adapter(layer):
    for name in "lora_A", "lora_B", "lora_dropout":
        getattr(layer, name)["second"] = copy.deepcopy(getattr(layer, name)["default"])
    layer.scaling["second"] = 0.5
    layer.set_adapter(["default", "second"])


@pytest.mark.parametrize(
    ("options", "change", "is_narrow"),
    [
        ({}, lambda layer: None, True),
        ({"use_rslora": True, "lora_dropout": 1.0}, lambda layer: None, True),
        ({}, lambda layer: layer.set_scale("default", 0.3), True),
        ({"use_dora": True}, lambda layer: None, False),
        ({"lora_bias": True}, lambda layer: None, False),
        ({}, lambda layer: layer.merge(), False),
        ({}, lambda layer: layer.enable_adapters(False), False),
        ({}, lambda layer: layer.lora_A["default"].register_forward_hook(lambda *call: -call[2]), False),
        ({}, add_a_second_adapter, False),
    ],
)
def test_a_plain_adapter_multiplies_in_bf16(device, options, change, is_narrow):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(r=4, lora_alpha=12, target_modules=["q_proj"], init_lora_weights=False, **options)
    stock = peft.get_peft_model(tiny("qwen2", device), config).train()
    model = copy.deepcopy(stock)
    rl.patch(model)
    layer, right = (one.get_base_model().model.layers[0].self_attn.q_proj for one in (model, stock))
    x = torch.randn(2, 9, layer.in_features).to(device, torch.bfloat16).requires_grad_()
    dy, results = torch.randn(2, 9, layer.out_features).to(x), []
    for one in right, layer:
        change(one)
        out = one(x)
        inputs = [x, *(parameter for parameter in one.parameters() if parameter.requires_grad)]
        results.append([out, *torch.autograd.grad(out, inputs, dy, materialize_grads=True)])
    for wanted, got in zip(*results, strict=True):
        assert got.dtype == wanted.dtype and (got - wanted).float().norm() <= 0.01 * wanted.float().norm()
    assert nodes_behind(out)["RidgelineLowRankUpdateBackward"] == is_narrow


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["copy", "pickle"])
def test_a_clone_fuses_until_it_is_unpatched(device, clone):
    twin, ids = clone(pair("qwen3", device)[0]), tokens(device)
    assert fused_in(twin, ids) == (4, 4, 6)
    rl.unpatch(twin)
    assert fused_in(twin, ids) == (0, 0, 0)


def test_a_layer_passes_every_keyword_on_and_yields_to_an_override(device, monkeypatch):
    (model, exact), ids, seen = pair("llama", device), tokens(device), []
    attention, kind = model.model.layers[0].self_attn, type(exact.model.layers[0])
    attention.register_forward_pre_hook(lambda _, x, options: seen.append(options.get("mine")), with_kwargs=True)
    assert nodes_behind(model(ids, mine=7).logits)[STREAM] == 4 and seen == [7]
    monkeypatch.setattr(kind, "forward", lambda self, x, **unused: 2 * x)
    assert fused_in(model, ids) == (0, 0, 0)


def test_inference_runs_the_ops_that_generation_knows(device):
    model, _ = pair("qwen3", device)
    with torch.no_grad():
        assert ops_in(lambda: model.eval()(tokens(device))) == {"attention", "rms_norm", "rope", "swiglu"}


def test_a_training_step_compiles_whole(device):
    (model, exact), ids = pair("qwen3", device), tokens(device)
    torch.compiler.reset()
    model.compile(fullgraph=True, backend="aot_eager")
    assert_same_gradients(gradients_of(model, ids), gradients_of(exact, ids))


KEPT = []


class Layer(torch.nn.Module):
    def __init__(self, own):
        super().__init__()
        self.norm, self.mlp = own.input_layernorm, own.mlp


class Plain(Layer):
    def forward(self, x, **unused):
        x = self.mlp(self.norm(x)) + x
        return x + self.mlp(self.norm(x))


class InPlace(Layer):
    def forward(self, x, **unused):
        x += self.mlp(self.norm(x))
        return x


class Keeping(Layer):
    def forward(self, x, **unused):
        KEPT.append(x)
        return x + self.mlp(self.norm(x))


class Branching(Layer):
    def forward(self, x, position_ids=None, **unused):
        return x + self.mlp(self.norm(x)) if position_ids is None else x * 2


class Overwriting(Layer):
    def forward(self, x, **unused):
        branch = self.mlp(self.norm(x))
        x = x + branch
        branch.mul_(3)
        return x + self.mlp(self.norm(x))


@pytest.mark.parametrize("kind", [Plain, InPlace, Keeping, Branching, Overwriting])
def test_a_layer_is_known_by_what_it_does(kind):
    model, ids = tiny("llama", use_cache=False).train(), tokens("cpu")
    model.model.layers[0] = kind(model.model.layers[0])
    exact = in_fp32(model)
    assert ("model.layers.0" in rl.patch(model).replaced) == (kind is Plain)
    assert_near(model(ids).logits, exact(ids).logits)


@pytest.mark.parametrize(
    "shape", [(39, 64, 128), (1000, 520, 264), (33, 7, 9), (40, 64, 9), (8192, 2048, 1024)], ids=str
)
def test_a_product_is_added_in_place(device, shape):
    rows, columns, depth = shape if device == "cuda" else (min(extent, 300) for extent in shape)
    out, a, b = (
        torch.randn(size, device=device).bfloat16() for size in ((rows, columns), (rows, depth), (depth, columns))
    )
    out *= depth**0.5
    right = out.double() + a.double() @ b.double()
    _native.add_product(out, a, b, "auto")
    assert_close(out, right)
    with pytest.raises(ValueError, match="b is"):
        _native.add_product(out, a, b[1:], "auto")
