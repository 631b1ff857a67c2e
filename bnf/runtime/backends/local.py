"""The backend for a Hugging Face model that runs in this process."""

import re
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, GenerationConfig

from bnf.errors import ModelError
from bnf.runtime.backends.cleaning import REASONING_START, strip_reasoning
from bnf.runtime.backends.interface import CUT_OFF, BackendOptions, Prompt, Reply, Usage
from bnf.runtime.concurrency import cache_with_lock, raise_if_cancelled
from bnf.runtime.engines import generation
from bnf.runtime.engines.causal import create_engine, load_int8_engine
from bnf.runtime.engines.generation import Request
from bnf.runtime.engines.t5_engine import T5Engine
from bnf.runtime.loading.device import get_compute_dtype, get_default_device
from bnf.runtime.loading.hub import load_model, load_pretrained
from bnf.runtime.tokens import Vocabulary

REPLY_TOKENS = 256
REASONING_TOKENS = 4096
"""The token limit for a model whose chat template has reasoning markers."""
INT8_POSITIONS = 2048
_OPEN_REASONING = re.compile(r"<think>\s*$")
"""Some chat templates open the reasoning block themselves, at the end of the prompt."""


def create_generator(network: Any) -> generation.BatchGenerator:
    """Create the fastest generator for a model of transformers whose prompts share a prefix."""
    if network.config.model_type == "t5":
        return generation.BatchGenerator(T5Engine(network))
    return generation.BatchGenerator(create_engine(network, share_prefix=True))


def _load_for_batching(auto_class: Any, name: str) -> Any:
    """Load the matrices directly in `compute_dtype()`, which halves peak memory where that is bfloat16."""
    network = load_model(auto_class, name, get_compute_dtype())
    for module in network.modules():
        if not isinstance(module, torch.nn.Linear):  # These keep the residual stream in float32.
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.float()
    return network


def _load_stop_ids(name: str, config: Any) -> frozenset[int]:
    """Return the end-of-sequence tokens. A model with no generation_config.json has them in its `config`."""
    try:
        end_ids = load_pretrained(GenerationConfig, name).eos_token_id
    except ModelError:
        end_ids = GenerationConfig.from_model_config(config).eos_token_id
    return frozenset(end_ids if isinstance(end_ids, list) else [end_ids])


class LocalBackend:
    """A `Backend` whose callers share batches. `complete_unbatched` loads a second, unmodified copy of the model."""

    host: str | None = None

    def __init__(self, name: str, options: BackendOptions) -> None:
        self.name, self._options = name, options
        config = load_pretrained(AutoConfig, name)
        self.is_seq2seq: bool = config.is_encoder_decoder
        self._context_size: int | None = getattr(config.get_text_config(), "max_position_embeddings", None)
        self._vocabulary = Vocabulary(name)
        self._auto_class = AutoModelForSeq2SeqLM if self.is_seq2seq else AutoModelForCausalLM
        load_compact = partial(load_model, self._auto_class, name, torch.bfloat16)
        if options.allow_int8 and (engine := load_int8_engine(name, load_compact, INT8_POSITIONS)):
            self._generator = generation.BatchGenerator(engine)
            self._context_size = engine.session.architecture.max_positions
        else:
            self._generator = create_generator(_load_for_batching(self._auto_class, name))
        self._stop_ids = _load_stop_ids(name, config)
        self._can_reason = bool(REASONING_START.search(str(self._vocabulary.tokenizer.chat_template)))
        self._get_reference_model = cache_with_lock(self._load_reference_model)

    def _load_reference_model(self) -> Any:
        """Load the model as `from_pretrained` does with no options: in the precision of its weights file."""
        network = load_pretrained(self._auto_class, self.name, "model.safetensors", dtype="auto", use_safetensors=True)
        return network.to(get_default_device())

    def _build_request(self, prompt: Prompt) -> Request:
        ids = self._vocabulary.encode_chat(
            prompt.to_messages(), add_special_tokens=self.is_seq2seq, enable_thinking=prompt.allow_reasoning
        )
        will_reason = self._can_reason and (prompt.allow_reasoning or self._is_reasoning_open(ids))
        limit = self._options.max_tokens or (REASONING_TOKENS if will_reason else prompt.max_tokens or REPLY_TOKENS)
        if self._context_size:
            if len(ids) >= self._context_size:
                raise ModelError(f"The prompt has {len(ids):,} tokens; '{self.name}' reads {self._context_size:,}.")
            limit = min(limit, self._context_size - (1 if self.is_seq2seq else len(ids)))
        return Request(ids, limit, self._stop_ids, prompt.temperature, prompt.top_p, prompt.seed)

    def _is_reasoning_open(self, prompt_ids: list[int]) -> bool:
        return bool(_OPEN_REASONING.search(self._vocabulary.decode(prompt_ids[-8:], keep_special=True)))

    def _decode_reply(self, request: Request, ids: list[int]) -> str:
        """Reasoning markers may be special tokens, so those are removed only after the reasoning is."""
        text = "<think>" * self._is_reasoning_open(request.prompt) + self._vocabulary.decode(ids, keep_special=True)
        return self._vocabulary.remove_special_tokens(strip_reasoning(text)).strip()

    def _build_reply(self, request: Request, ids: list[int]) -> Reply:
        fault = f"{CUT_OFF} at {request.max_tokens} tokens" if len(ids) >= request.max_tokens else ""
        return Reply(self._decode_reply(request, ids), Usage(1, len(request.prompt), len(ids)), fault)

    def stream(self, prompt: Prompt) -> Generator[Reply]:
        """See `Backend`."""
        request, ids = self._build_request(prompt), []
        for _, token in self._generator.stream([request]):
            ids.append(token)
            yield Reply(self._decode_reply(request, ids).rstrip("\N{REPLACEMENT CHARACTER}"), is_partial=True)
        yield self._build_reply(request, ids)

    def complete(self, prompts: Sequence[Prompt]) -> Iterator[tuple[int, Reply]]:
        """See `Backend`."""
        requests = [self._build_request(prompt) for prompt in prompts]
        for index, ids in enumerate(self._generator.generate(requests)):
            yield index, self._build_reply(requests[index], ids)

    def complete_unbatched(self, prompt: Prompt) -> Reply:
        """See `Backend`."""

        def check_cancellation(*_: object, **__: object) -> bool:
            raise_if_cancelled()
            return False

        request = self._build_request(prompt)
        row = torch.tensor([request.prompt], device=get_default_device())
        [output] = self._get_reference_model().generate(
            input_ids=row,
            attention_mask=torch.ones_like(row),
            max_new_tokens=request.max_tokens,
            do_sample=False,
            stopping_criteria=[check_cancellation],
        )
        start = 1 if self.is_seq2seq else len(request.prompt)  # After the decoder's start token, or after the prompt.
        return self._build_reply(request, [token for token in output[start:].tolist() if token not in self._stop_ids])
