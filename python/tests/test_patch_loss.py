"""A patched model that is given labels fuses its head with its loss, and still has logits."""

import copy
import io

import pytest
import torch
from tiny_models import VOCABULARY, error_of, gradients_of, ops_in, perturb, tiny, tokens, transformers
from torch.utils._pytree import tree_leaves

import ridgeline as rl

_SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_key_value_heads": 2}
HEADS = {
    "llama": {},
    "qwen3": {"tie_word_embeddings": True},
    "gemma2": {"final_logit_softcapping": 1.5, "head_dim": 16},
    "cohere": {"logit_scale": 0.3},
    "granite": {"logits_scaling": 3.0},
    "phi": {},  # with a bias
}


def pair(device, kind="llama", adapt=lambda model: model):
    """A patched model and a stock one, in fp32."""
    common = {"num_hidden_layers": 1, "vocab_size": VOCABULARY, "initializer_range": 0.2, "pad_token_id": None}
    config = transformers.AutoConfig.for_model(kind, **_SIZES | common | HEADS[kind])
    stock = perturb(transformers.AutoModelForCausalLM.from_config(config)).to(device).eval()
    model = copy.deepcopy(stock)
    assert "linear_cross_entropy" in rl.patch(model).replaced[""]
    torch.manual_seed(1)
    model = adapt(model)
    torch.manual_seed(1)
    return model, adapt(stock)


def is_pending(logits):
    return type(logits) is not torch.Tensor and logits._memory.value is None


def assert_same_training(model, stock, loss_of):
    losses = [loss_of(one) for one in (model, stock)]
    assert error_of(*losses) < 1e-5
    trained = [[p for p in one.parameters() if p.requires_grad] for one in (model, stock)]
    got, right = (
        torch.cat([g.flatten() for g in torch.autograd.grad(*both)]) for both in zip(losses, trained, strict=True)
    )
    assert error_of(got, right) < 1e-4


def fused_loss(ids, **options):
    def loss_of(model):
        outputs = model(ids, **{"labels": ids} | options)
        assert is_pending(outputs.logits) == any(hasattr(one, "_ridgeline_base") for one in model.modules())
        return outputs.loss

    return loss_of


@pytest.mark.parametrize("kind", HEADS)
def test_the_loss_the_gradients_and_the_logits_are_the_models(device, kind):
    model, stock = pair(device, kind)
    ids = tokens(device)
    assert_same_training(model, stock, fused_loss(ids))
    assert error_of(model(ids, labels=ids).logits, stock(ids).logits) < 1e-5
    assert type(model(ids).logits) is torch.Tensor


def test_micro_batches_add_up(device):
    model, stock = pair(device)
    ids = tokens(device, 2, 9)
    labels = ids.clone()
    labels[0, 3:] = -100
    right = gradients_of_loss(stock, stock(ids, labels=labels).loss)
    parts = [fused_loss(ids[i : i + 1], labels=labels[i : i + 1], num_items_in_batch=10)(model) for i in range(2)]
    assert error_of(gradients_of_loss(model, sum(parts)), right) < 1e-4


def gradients_of_loss(model, loss):
    return torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, list(model.parameters()))])


def test_a_frozen_head(device):
    def freeze(model):
        model.lm_head.requires_grad_(False)
        return model

    assert_same_training(*pair(device, adapt=freeze), fused_loss(tokens(device)))


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
@pytest.mark.parametrize("settings", [{}, {"lora_bias": True}, {"use_dora": True}], ids=str)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_lora_on_the_head(device, kind, settings):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(
        r=4, lora_alpha=12, target_modules=["lm_head", "q_proj"], init_lora_weights=True, **settings
    )

    def adapt(model):
        model = peft.get_peft_model(model, copy.deepcopy(config))
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                torch.nn.init.normal_(parameter, std=0.1)
        return model

    model, stock = pair(device, kind, adapt)
    ids = tokens(device)
    is_fused = "use_dora" not in settings
    assert_same_training(model, stock, fused_loss(ids) if is_fused else lambda one: one(ids, labels=ids).loss)
    assert error_of(model(ids, labels=ids).logits, stock(ids).logits) < 1e-5


@pytest.mark.parametrize("kind", ["llama", "gemma2", "phi"])
def test_a_loss_of_the_callers_reaches_the_weights_through_the_logits(device, kind):
    class Doubling(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, dy: 2 * dy)

    def loss_of(model):
        outputs = model(ids, labels=ids)
        return outputs.loss + Doubling.apply(outputs.logits).square().mean() + outputs.logits[:, 2].mean()

    ids = tokens(device)
    assert_same_training(*pair(device, kind), loss_of)


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_their_own_gradient_can_be_seen_and_changed(device, kind):
    def with_hook(model):
        outputs = model(ids, labels=ids)
        outputs.logits.register_hook(lambda gradient: gradient.flip(0))
        return outputs.loss

    ids, models = tokens(device), pair(device, kind)
    assert_same_training(*models, with_hook)
    retained, asked = ([one(ids, labels=ids) for one in models] for _ in range(2))
    for outputs in retained:
        outputs.logits.retain_grad()
        outputs.loss.backward()
    assert error_of(*(outputs.logits.grad for outputs in retained)) < 1e-5
    assert error_of(*(torch.autograd.grad(outputs.loss, outputs.logits)[0] for outputs in asked)) < 1e-5


@pytest.mark.parametrize("kind", HEADS)
def test_the_backward_pass_does_not_work_them_out(device, kind):
    model, ids = pair(device, kind)[0], tokens(device)
    outputs = model(ids, labels=ids)
    with torch.profiler.profile(record_shapes=True) as profile:
        outputs.loss.backward()
    products = [event.input_shapes for event in profile.events() if event.name in ("aten::mm", "aten::addmm")]
    assert is_pending(outputs.logits) and products and VOCABULARY not in tree_leaves(products)
    assert type(outputs.logits.detach()) is torch.Tensor


def test_they_do_not_follow_a_change_to_the_hidden_states(device):
    (model, stock), ids = pair(device), tokens(device)
    with torch.inference_mode():
        outputs = model(ids, labels=ids, output_hidden_states=True)
        outputs.hidden_states[-1].zero_()
        assert error_of(outputs.logits, stock(ids).logits) < 1e-5


def test_their_layout_and_data_cannot_be_replaced():
    ids = tokens("cpu", 1)
    logits = pair("cpu")[0](ids, labels=ids).logits
    for change in logits.squeeze_, lambda: setattr(logits, "data", torch.zeros(logits.shape)):
        with pytest.raises(NotImplementedError, match="clone them first"):
            change()


class _Reversal(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.view_as(x))
    backward = staticmethod(lambda ctx, dy: -dy)


def _hooked(logits):
    logits.register_hook(lambda gradient: gradient / 2)
    return logits


@pytest.mark.parametrize("change", [_Reversal.apply, _hooked, lambda z: z * 0.1 + z.detach() * 0.9, lambda z: z + z])
def test_what_changes_only_their_gradient_is_not_lost(device, change):
    model, stock = pair(device)
    own, ids = stock.loss_function, tokens(device)
    model.loss_function = stock.loss_function = lambda logits, **options: own(change(logits), **options)
    assert_same_training(model, stock, lambda one: one(ids, labels=ids).loss)


def _saved(logits):
    torch.save(logits.detach(), file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def _halved_in_place(logits):
    logits[:, :2] /= 2
    logits[:, 2:].div_(2)
    return 2 * logits


READERS = {
    "tolist": lambda z: torch.tensor(z.tolist()),
    "numpy": lambda z: torch.from_numpy(z.cpu().numpy()),
    "dlpack": torch.from_dlpack,
    "copy": copy.deepcopy,
    "save": _saved,
    "data": lambda z: z.data,
    "cat": lambda z: torch.cat([z, z])[: len(z)],
    "double": lambda z: z.double(),
    "our op": lambda z: rl.add(z, z) / 2,
    "in place": _halved_in_place,
    "compiled": lambda z: torch.compile(lambda x: x + 0, backend="eager")(z),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("reader", READERS)
def test_every_way_to_read_them(device, reader, mode):
    model, stock = pair(device)
    ids = tokens(device)
    with mode():
        outputs, right = model(ids, labels=ids), stock(ids, labels=ids)
        assert is_pending(outputs.logits) and error_of(outputs.loss, right.loss) < 1e-5
        assert error_of(READERS[reader](outputs.logits).to(device), right.logits) < 1e-5


def test_they_can_be_read_in_another_mode(device):
    model, stock = pair(device)
    ids = tokens(device)
    with torch.inference_mode():
        inner = model(ids, labels=ids).logits
    outer = model(ids, labels=ids).logits
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16):
        first = outer[0]
    assert max(error_of(one, stock(ids).logits[0]) for one in (inner[0], first)) < 1e-5
    assert repr(outer).startswith("tensor(")


CHANGES = {
    "a fused step": lambda model: torch.optim.AdamW(model.parameters(), 1e-5, fused=True).step(),
    "a write to its data": lambda model: model.lm_head.weight.data[5, 5].add_(0.01),
    "a shuffle": lambda model: model.lm_head.weight.detach().copy_(model.lm_head.weight.detach().flip(1)),
    "freeing": lambda model: model.lm_head.weight.untyped_storage().resize_(0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_logits_are_never_those_of_a_later_weight(device, change):
    model, stock = pair(device)
    ids = tokens(device)
    unread, read = (model(ids, labels=ids) for _ in range(2))
    kept = read.logits.detach()
    unread.loss.backward()
    CHANGES[change](model)
    with pytest.raises(RuntimeError, match="read them before the optimiser's step"):
        unread.logits.argmax(-1)
    assert "not read before" in repr(unread)
    assert error_of(kept, stock(ids).logits) < 1e-5 and torch.equal(read.logits, kept)


def test_a_hook_on_the_head_sees_ordinary_logits(device):
    model, stock = pair(device)
    for one in model, stock:
        one.lm_head.register_forward_hook(lambda module, inputs, out: out.flip(-1) if type(out) is torch.Tensor else 0)
    ids = tokens(device)
    assert_same_training(model, stock, lambda one: one(ids, labels=ids).loss)


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, y: torch.nn.CrossEntropyLoss(label_smoothing=0.1)(
            z[..., :-1, :].contiguous().view(-1, VOCABULARY), y[:, 1:].flatten()
        ),
        lambda z, y: torch.nn.functional.cross_entropy(z.flatten(0, 1), y.flatten(), z.new_ones(VOCABULARY).cumsum(0)),
        lambda z, y: torch.nn.functional.cross_entropy(z[..., :50].flatten(0, 1), y.flatten() % 50),
        lambda z, y: (
            torch.nn.functional.cross_entropy(z.mT, y) + torch.nn.functional.cross_entropy(z.detach()[0], y[0])
        ),
        lambda z, y: (
            torch.nn.functional.cross_entropy(z.flatten(0, 1).detach(), y.flatten()) * z.new_ones(()) + z.mean()
        ),
        lambda z, y: torch.nn.functional.cross_entropy((z.mul_(2) * -1).view(-1, VOCABULARY), y.flatten()),
    ],
)
def test_a_loss_function_of_the_users(device, loss):
    model, stock = pair(device)
    model.loss_function = stock.loss_function = lambda logits, labels, **options: loss(logits, labels)
    ids = tokens(device)
    assert_same_training(model, stock, lambda one: one(ids, labels=ids).loss)


def test_a_compiled_loss_function(device):
    model, stock = pair(device)
    model.loss_function = torch.compile(model.loss_function, backend="aot_eager")
    ids = tokens(device)
    assert_same_training(model, stock, lambda one: one(ids, labels=ids).loss)


def test_it_holds_under_the_trainer_in_bf16(device, tmp_path):
    pytest.importorskip("accelerate")
    seen = []

    class Watching(transformers.Trainer):
        def compute_loss(self, model, inputs, num_items_in_batch=None, **options):
            loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
            seen.append((is_pending(outputs.logits), outputs.logits.dtype, loss.item()))
            return loss

    data = [{"input_ids": row, "labels": row} for row in tokens("cpu", 8)]
    settings = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "learning_rate": 1e-2}
    for model in pair(device):
        arguments = transformers.TrainingArguments(
            tmp_path, bf16=True, use_cpu=device == "cpu", max_steps=3, save_strategy="no", report_to=[], **settings
        )
        Watching(model, arguments, train_dataset=data).train()
    for (pending, dtype, loss), (_, right_dtype, right) in zip(seen[:6], seen[6:], strict=True):
        assert pending and dtype == right_dtype and loss == pytest.approx(right, rel=1e-2)


def test_undoing_gives_the_class_back(device):
    model = tiny("llama", device)
    kind, ids = type(model), tokens(device)
    with rl.patch(model):
        assert "linear_cross_entropy_total" in ops_in(lambda: gradients_of(copy.deepcopy(model), ids))
    assert type(model) is kind and "forward" not in vars(model.lm_head)
    assert not ops_in(lambda: gradients_of(model, ids))
