"""Pretrained weights from the Hugging Face hub: the only network use Talisman starts by itself."""

import os
from pathlib import Path

from talisman.support.errors import TalismanError
from talisman.support.progress import say

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
SIGLIP = "google/siglip2-base-patch16-224"


def hub_file(repository: str, name: str, notice: str = "") -> Path:
    """A model's file. Once it is in the local cache, the hub is not asked again. `notice` precedes a download."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repository, name)
        if notice and not isinstance(cached, str):
            say(notice)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, name))
    except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
        raise TalismanError(
            f"Cannot get {name} of the model {repository!r} from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the connection, or copy the hub's cache "
            "(HF_HOME) from a machine that has the model."
        ) from error


def timm_files(model: str) -> tuple[Path, Path]:
    """A timm model's `config.json` and `model.safetensors`, from a local folder or the hub."""

    def find(name: str) -> Path:
        if not Path(model).is_dir():
            return hub_file(model if "/" in model else f"timm/{model}", name)
        if not (Path(model) / name).is_file():
            raise TalismanError(f"{model} has no {name}. `embed.model` must hold a timm model's files.")
        return Path(model) / name

    return find("config.json"), find("model.safetensors")


def siglip_files(model: str) -> list[Path]:
    """A SigLIP model's weights, tokenizer and config, from a local folder or the hub."""
    names, way_out = (
        ["model.safetensors", "tokenizer.json", "config.json"],
        "set `select.words` to false (--no-words)",
    )
    notice = f"Searching by words needs {model}, a download of about 1.5 GB, once. To do without, {way_out}."
    try:
        if not Path(model).is_dir():
            return [hub_file(model, name, notice * (name == names[0])) for name in names]
        if absent := [name for name in names if not (Path(model) / name).is_file()]:
            raise TalismanError(
                f"{model} has no {absent[0]}. `embed.text_model` must hold a SigLIP model's files."
            )
    except TalismanError as error:
        raise TalismanError(f"{error} Or {way_out}, to search without words.") from error
    return [Path(model) / name for name in names]
