"""The weights of a GPT-2 or Llama-type model, under names that are the same for both.

Each layer has four matrices: `attention_in` (queries, keys and values, concatenated), `attention_out`, `mlp_in` (gate
and up projections, concatenated) and `mlp_out`. The output matrix is `head`. Each has a `weight` of shape (outputs,
inputs), an optional `bias`, and the `gain` of the normalization that precedes it, if any.
"""

import sys
from dataclasses import asdict, dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from bnf.runtime.loading.weights import Weights

LLAMA_TYPES = ("llama", "mistral", "qwen2", "smollm3")
LENGTH_DEPENDENT_ROPE_TYPES = ("dynamic", "longrope")

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Architecture:
    """The settings of the weights that `extract_decoder` returns."""

    family: Literal["gpt2", "llama"]
    vocabulary_size: int
    layer_count: int
    head_count: int
    kv_head_count: int
    head_size: int
    max_positions: int
    epsilon: float
    rotary_layers: list[int]
    """The layers that apply rotary position embeddings (Su et al. 2021)."""


def is_supported(config: Any) -> bool:
    """Whether `extract_decoder` represents a model with this transformers `config` exactly."""
    if config.model_type == "gpt2":
        has_plain_scaling = config.scale_attn_weights and not config.scale_attn_by_inverse_layer_idx
        return has_plain_scaling and config.activation_function in ("gelu_new", "gelu_pytorch_tanh")
    if config.model_type not in LLAMA_TYPES or config.rope_parameters["rope_type"] in LENGTH_DEPENDENT_ROPE_TYPES:
        return False
    return config.hidden_act == "silu" and not getattr(config, "sliding_window", None)


def get_head_size(config: Any) -> int:
    """Return the number of features of one attention head."""
    return getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads


def _extract_matrix(name: str, projections: list[Any], norm: Any = None) -> Tensors:
    """Concatenate `projections` along their outputs. The shift of a LayerNorm `norm` is folded into the bias."""
    weights = [part.weight if isinstance(part, nn.Linear) else part.weight.T for part in projections]
    weight = torch.cat(weights) if len(weights) > 1 else weights[0]
    tensors = {"weight": weight}
    if projections[0].bias is not None:
        tensors["bias"] = torch.cat([part.bias for part in projections])
    if norm is not None:
        tensors["gain"] = norm.weight
    if isinstance(norm, nn.LayerNorm):
        tensors["bias"] = weight.float() @ norm.bias.float() + tensors.get("bias", 0)
    return {f"{name}.{key}": tensor for key, tensor in tensors.items()}


def _extract_gpt2(network: Any, max_positions: int) -> Tensors:
    body = network.transformer
    tensors = {"embedding": body.wte.weight, "position_embedding": body.wpe.weight[:max_positions].clone()}
    for layer, block in enumerate(body.h):
        tensors |= _extract_matrix(f"{layer}.attention_in", [block.attn.c_attn], block.ln_1)
        tensors |= _extract_matrix(f"{layer}.attention_out", [block.attn.c_proj])
        tensors |= _extract_matrix(f"{layer}.mlp_in", [block.mlp.c_fc], block.ln_2)
        tensors |= _extract_matrix(f"{layer}.mlp_out", [block.mlp.c_proj])
    return tensors | _extract_matrix("head", [network.lm_head], body.ln_f)


def _extract_llama(network: Any, max_positions: int) -> Tensors:
    body = network.model
    positions = torch.arange(max_positions, device=network.device)[None]
    tensors = {"embedding": body.embed_tokens.weight}
    for name, table in zip(("cosines", "sines"), body.rotary_emb(positions.float(), positions), strict=True):
        tensors[name] = table[0].chunk(2, -1)[0].contiguous()  # (positions, head size / 2)
    for layer, block in enumerate(body.layers):
        attention, mlp = block.self_attn, block.mlp
        projections = [attention.q_proj, attention.k_proj, attention.v_proj]
        tensors |= _extract_matrix(f"{layer}.attention_in", projections, block.input_layernorm)
        tensors |= _extract_matrix(f"{layer}.attention_out", [attention.o_proj])
        tensors |= _extract_matrix(f"{layer}.mlp_in", [mlp.gate_proj, mlp.up_proj], block.post_attention_layernorm)
        tensors |= _extract_matrix(f"{layer}.mlp_out", [mlp.down_proj])
    return tensors | _extract_matrix("head", [network.lm_head], body.norm)


@torch.no_grad()
def extract_decoder(network: Any, max_positions: int = sys.maxsize) -> Weights:
    """Convert a transformers model whose configuration `is_supported`."""
    config = network.config
    is_gpt2 = config.model_type == "gpt2"
    uses_rotary = getattr(config, "no_rope_layers", [not is_gpt2] * config.num_hidden_layers)  # 1 means rotary.
    architecture = Architecture(
        family="gpt2" if is_gpt2 else "llama",
        vocabulary_size=len(network.lm_head.weight),
        layer_count=config.num_hidden_layers,
        head_count=config.num_attention_heads,
        kv_head_count=getattr(config, "num_key_value_heads", config.num_attention_heads),
        head_size=get_head_size(config),
        max_positions=min(max_positions, config.max_position_embeddings),
        epsilon=config.layer_norm_epsilon if is_gpt2 else config.rms_norm_eps,
        rotary_layers=[layer for layer in range(config.num_hidden_layers) if uses_rotary[layer]],
    )
    extract_tensors = _extract_gpt2 if is_gpt2 else _extract_llama
    return Weights(extract_tensors(network, architecture.max_positions), asdict(architecture))
