"""SigLIP's two towers, on timm's blocks, from the checkpoint that Google publishes for transformers."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors import safe_open
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from talisman.accel.hardware import Hardware
from talisman.accel.vit import streamline_blocks
from talisman.support.errors import TalismanError
from talisman.support.files import read_json
from talisman.support.memory import reuse_freed_memory

_TIMM_NAMES = {"norm1": "layer_norm1", "norm2": "layer_norm2", "attn.proj": "self_attn.out_proj"}
_EPSILON = 1e-6


class Siglip:
    """Each tower is loaded when first used. The table of 256,000 tokens never is: only the rows needed."""

    def __init__(self, weights: Path, tokenizer: Path, config: Path, hardware: Hardware) -> None:
        reuse_freed_memory()
        self._tokenizer_file, self._hardware, self._config = tokenizer, hardware, read_json(config)
        if self._config.get("model_type") != "siglip":
            raise TalismanError(
                f"{config} is not of a SigLIP model with a fixed size. Check `embed.text_model`."
            )
        self._file: Any = safe_open(weights, "pt")
        self._loaded: dict[str, Tensor] = {}
        self.side: int = self._config["vision_config"].get("image_size", 224)

    @torch.inference_mode()
    def images(self, pixels: Tensor) -> Tensor:
        """uint8 (n, 3, side, side) to (n, e) unit vectors."""
        kernel, bias = self._pair("vision_model.embeddings.patch_embedding")
        scaled = (pixels / 127.5 - 1).to(self._hardware.dtype)
        side = kernel.shape[2]
        patches = scaled.unfold(2, side, side).unfold(3, side, side).movedim(1, 3).flatten(3).flatten(1, 2)
        tokens = F.linear(patches, kernel.flatten(1), bias) + self._get(
            "vision_model.embeddings.position_embedding.weight"
        )
        tokens = self._norm("vision_model.post_layernorm", self._vision(tokens))

        head, heads = "vision_model.head", self._heads("vision")
        projections = zip(
            *(self._get(f"{head}.attention.in_proj_{part}").chunk(3) for part in ("weight", "bias")),
            strict=True,
        )
        sources = self._get(f"{head}.probe").expand(len(tokens), 1, -1), tokens, tokens
        split = (
            F.linear(each, *pair).unflatten(2, (heads, -1)).transpose(1, 2)
            for each, pair in zip(sources, projections, strict=True)
        )
        pooled = F.linear(
            F.scaled_dot_product_attention(*split).flatten(1), *self._pair(f"{head}.attention.out_proj")
        )
        hidden = F.linear(self._norm(f"{head}.layernorm", pooled), *self._pair(f"{head}.mlp.fc1"))
        return F.normalize(
            (pooled + F.linear(F.gelu(hidden, approximate="tanh"), *self._pair(f"{head}.mlp.fc2"))).float()
        )

    @torch.inference_mode()
    def texts(self, texts: list[str]) -> Tensor:
        """To (n, e) unit vectors. The model was trained on lower case, padded to its full length."""
        positions = self._get("text_model.embeddings.position_embedding.weight")
        table, rows = self._file.get_slice("text_model.embeddings.token_embedding.weight"), []
        self._tokenizer.enable_truncation(len(positions))
        for encoding in self._tokenizer.encode_batch([text.lower() for text in texts]):
            encoding.pad(len(positions), pad_id=self._tokenizer.token_to_id("<pad>"))
            rows.append(torch.cat([table[token : token + 1] for token in encoding.ids]))
        last = self._text(torch.stack(rows).to(positions) + positions)[:, -1]
        return F.normalize(
            F.linear(self._norm("text_model.final_layer_norm", last), *self._pair("text_model.head")).float()
        )

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        return Tokenizer.from_file(str(self._tokenizer_file))

    @cached_property
    def _vision(self) -> nn.Module:
        return self._tower("vision")

    @cached_property
    def _text(self) -> nn.Module:
        return self._tower("text")

    def _tower(self, name: str) -> nn.Module:
        blocks = []
        for number in range(self._config[f"{name}_config"].get("num_hidden_layers", 12)):
            layer, state = f"{name}_model.encoder.layers.{number}", {}
            for part in ("weight", "bias"):
                state[f"attn.qkv.{part}"] = torch.cat(
                    [self._read(f"{layer}.self_attn.{each}_proj.{part}") for each in "qkv"]
                )
                for ours in (*_TIMM_NAMES, "mlp.fc1", "mlp.fc2"):
                    state[f"{ours}.{part}"] = self._read(f"{layer}.{_TIMM_NAMES.get(ours, ours)}.{part}")
            hidden, width = state["mlp.fc1.weight"].shape
            layers: Any = {
                "act_layer": partial(nn.GELU, "tanh"),
                "norm_layer": partial(nn.LayerNorm, eps=_EPSILON),
            }
            with torch.device("meta"):  # its own weights would only be thrown away
                blocks.append(
                    Block(width, self._heads(name), (hidden + 0.5) / width, qkv_bias=True, **layers)
                )
            blocks[-1].load_state_dict(state, assign=True)
        return streamline_blocks(nn.Sequential(*blocks).eval().requires_grad_(False), self._hardware)

    def _heads(self, tower: str) -> int:
        return self._config[f"{tower}_config"].get("num_attention_heads", 12)

    def _read(self, name: str) -> Tensor:
        return self._file.get_tensor(name).to(self._hardware.device, self._hardware.dtype)

    def _get(self, name: str) -> Tensor:
        if name not in self._loaded:
            self._loaded[name] = self._read(name)
        return self._loaded[name]

    def _pair(self, layer: str) -> tuple[Tensor, Tensor]:
        return self._get(f"{layer}.weight"), self._get(f"{layer}.bias")

    def _norm(self, layer: str, tokens: Tensor) -> Tensor:
        return F.layer_norm(tokens, tokens.shape[-1:], *self._pair(layer), _EPSILON)
