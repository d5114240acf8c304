"""A green context has only some of the card's SMs."""

import subprocess
import sys

import pytest
import torch
from moe_oracle import bound_of, checkpoint, draw_tokens
from moe_oracle import moe as right_moe
from oracle import OPS, assert_close, attention, check, int32

import ridgeline as rl

pytestmark = pytest.mark.gpu


def check_ops():
    for name in "softmax", "rms_norm":
        for shape in (4, 131072), (2, 20000), (300, 4096):
            check(OPS[name].ours, OPS[name].right, OPS[name].inputs("cuda", torch.bfloat16, *shape, requires_grad=True))
    for m, n, k in (1024, 1024, 4096), (8, 4096, 4096), (128, 128, 16384):
        a, b = torch.randn(m, k, device="cuda").half(), torch.randn(n, k, device="cuda").half().t()
        assert_close(rl.matmul(a, b), a.double() @ b.double())
    q, k, v = (torch.randn(1, 4, 2000, 64, device="cuda").half().requires_grad_() for _ in range(3))
    check(lambda *x: rl.attention(*x, deterministic=True), lambda *x: attention(*x)[0], [q, k, v], 3e-3)
    with torch.no_grad():
        got = rl.attention_decode(q[:, :, -1:], k, v, int32([2000], "cuda"))
        assert_close(got, attention(q[:, :, -1:].double(), k.double(), v.double())[0], 3e-3)
    weights, x = checkpoint("bf16_mxfp4", "cuda"), draw_tokens(40, 64, device="cuda")
    assert_close(rl.MoE(**weights)(x), right_moe(weights, x), bound_of("bf16_mxfp4"))


@pytest.mark.parametrize("sms", [8, 16, 32])
def test_ops_run_on_its_stream(sms):
    context = torch.cuda.green_contexts.GreenContext.create(sms, 0)
    with torch.cuda.stream(context.Stream()):
        check_ops()
    torch.cuda.synchronize()


def test_it_stays_current_even_through_a_processs_first_call():
    subprocess.run([sys.executable, __file__], check=True, timeout=120)


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.zeros(1, device="cuda")
    green = torch.cuda.green_contexts.GreenContext.create(16, 0)
    green.set_context()
    # Autograd's own thread would use the primary context's default stream, which does not wait for this one's.
    with torch.autograd.set_multithreading_enabled(False):
        check_ops()
    green.pop_context()
    check_ops()
