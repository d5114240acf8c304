"""Everything that knows Transformers. Importing it registers the attention and experts implementations "ridgeline"."""

from . import _version  # noqa: F401, I001  (first, since the others need a version that it accepts)

from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.moe import ExpertsInterface

from ._attention import attend
from ._batching.entry import serve_continuous_batching
from ._experts import run_experts
from ._implementations import NAME
from ._masks import make_mask

AttentionInterface.register(NAME, attend)
AttentionMaskInterface.register(NAME, make_mask)
ExpertsInterface.register(NAME, run_experts)
serve_continuous_batching()
