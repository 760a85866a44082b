"""One layer of the text encoder at H3's widths, against transformers in its fastest form."""

import tempfile
from pathlib import Path

import probes
import torch
from forms import Workload
from harness import Bench
from race import Line, compare_precisions, print_results, stage
from safetensors.torch import save_file
from transformers import Qwen3VLTextConfig, Qwen3VLTextModel

VOCABULARY = 512
TOKENS = (64, 537)  # a sentence or two, and MiniMax's example prompt


def make_model(path: Path) -> Qwen3VLTextModel:
    """The file is BF16, as published. The model that is returned has the same values in float32."""
    config = Qwen3VLTextConfig(
        vocab_size=VOCABULARY,
        hidden_size=5120,
        intermediate_size=25600,
        num_hidden_layers=1,
        num_attention_heads=64,
        num_key_value_heads=8,
        head_dim=128,
        rope_parameters={"rope_type": "default", "rope_theta": 5e6, "mrope_section": [24, 20, 20]},
    )
    torch.manual_seed(0)
    model = Qwen3VLTextModel(config).eval().requires_grad_(False).bfloat16()
    model.norm = torch.nn.Identity()
    tensors = {f"model.{name}": value for name, value in model.state_dict().items()}
    save_file(tensors, path, {"ditfuse.text_layers": "1"})
    model.rotary_emb = type(model.rotary_emb)(config)  # its frequencies were rounded too
    return model.float()


def compare(bench: Bench, model: Qwen3VLTextModel, tokens: int, folder: Path) -> list[Line]:
    ids = torch.randint(VOCABULARY, (tokens,))
    save_file({"token_ids": ids.int()}, folder / "in")
    workload = Workload(
        model, lambda model, ids: model(ids, use_cache=False)[0][0], (ids[None],), ("rotary_emb",)
    )
    ours = stage(bench, "encode-text", folder)
    return compare_precisions(bench, f"{tokens} tokens", workload, probes.LINEAR, ours)


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as name:
        model = make_model(Path(name) / "model")
        lines = [line for tokens in TOKENS for line in compare(bench, model, tokens, Path(name))]
    print_results(lines)
