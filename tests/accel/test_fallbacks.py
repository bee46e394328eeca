"""Where a private API is gone or wrong, plain torch and timm give the same result."""

import subprocess
import sys

import pytest
import timm
import torch

from talisman.accel import onednn, vit
from talisman.accel.backbone import Backbone
from talisman.accel.hardware import Hardware

CPU = Hardware("cpu", torch.float32)


@pytest.fixture
def fresh_probes():
    probes = (onednn.can_pack, vit._works)
    yield lambda: [probe.cache_clear() for probe in probes]
    for probe in probes:
        probe.cache_clear()


@pytest.mark.parametrize(
    ("owner", "name", "broken", "probe"),
    [
        (onednn.PackedLinear, "forward", lambda self, tokens: tokens.gone(), onednn.can_pack),
        (vit, "_fold_layer_scales", lambda block: setattr(block, "ls1", torch.nn.Identity()), vit._works),
    ],
    ids=["gone", "wrong"],
)
def test_the_backbone_falls_back(owner, name, broken, probe, fresh_probes, monkeypatch, tmp_path):
    timm.models.save_for_hf(timm.create_model("test_vit"), tmp_path, safe_serialization=True)
    files, pixels = (
        (tmp_path / "config.json", tmp_path / "model.safetensors"),
        torch.randint(256, (1, 3, 32, 48)),
    )
    assert vit._works(CPU)
    fast = Backbone(*files, CPU)(pixels)[0]
    monkeypatch.setattr(owner, name, broken)
    fresh_probes()
    assert torch.allclose(Backbone(*files, CPU)(pixels)[0], fast, atol=1e-4)
    assert not probe(CPU)


def test_no_import_silences_the_programs_warnings():
    program = (
        "import warnings, talisman.detection.mmdet.training, talisman.search.whitened\n"
        "for module in 'torch', 'mmdet': warnings.warn_explicit(module + ' speaks', UserWarning, 'f', 1, module)"
    )
    heard = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert heard.count("Warning") == heard.count("speaks") == 2, heard
