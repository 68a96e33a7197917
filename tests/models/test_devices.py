"""Choosing a device and a precision. Drivers and cards are mocked here, unlike in tests/gpu."""

import platform

import pytest
import torch
import transformers as hf

from shotcaller import gpus
from shotcaller.errors import ShotcallerError
from shotcaller.gpus import visible_gpus
from shotcaller.learners.lm.models.language_model import budget_within
from shotcaller.learners.neural import devices
from shotcaller.learners.neural.devices import find_device
from shotcaller.learners.neural.precision import choose_precision

OLD_DRIVER = (
    "The NVIDIA driver on your system is too old (found version 12080). Please update your GPU "
    "driver by downloading and installing a new version"
)


@pytest.fixture(autouse=True)
def no_gpu(tmp_path, monkeypatch):
    for name in (*gpus.VISIBILITY_VARIABLES, "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    monkeypatch.setattr(gpus, "_AMD_NODES", tmp_path / "nodes")
    monkeypatch.setattr(gpus, "_DEVICE_FILES", tmp_path)
    monkeypatch.setattr(torch.backends.mps, "is_built", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(devices, "gpu_obstacle", devices.gpu_obstacle.__wrapped__)
    devices._warn_once.cache_clear()


@pytest.fixture
def two_nvidia_cards(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b\n")
    (tmp_path / "nvidia-smi").chmod(0o755)


def cuda_that_says(monkeypatch, message):
    def init():
        raise RuntimeError(message)

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", init)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)  # as NVML may say


def test_the_gpus_are_the_visible_ones_or_else_the_drivers(two_nvidia_cards, monkeypatch):
    assert visible_gpus() == ["GPU-a", "GPU-b"]
    for listed, names in {"": [], "-1": [], "2, 0": ["2", "0"], "1,-1,0": ["1"]}.items():
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", listed)
        assert visible_gpus() == names
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "3")
    assert visible_gpus() == ["3"]


def test_amd_and_apple_gpus_are_counted(tmp_path, monkeypatch):
    (tmp_path / "dri").mkdir()
    for node, (units, minor) in enumerate([(0, 0), (416, 128), (416, 129), (416, 130)]):
        (folder := tmp_path / "nodes" / str(node)).mkdir(parents=True)
        (folder / "properties").write_text(f"simd_count {units}\ndrm_render_minor {minor}\n")
    for name in ("kfd", "dri/renderD0", "dri/renderD128", "dri/renderD130"):
        (tmp_path / name).touch()
    assert visible_gpus() == ["0", "1"]
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "5")
    assert visible_gpus() == ["0"]
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "")
    assert visible_gpus() == []
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    assert visible_gpus() == ["0"]


@pytest.mark.parametrize("says", [None, "Found no NVIDIA driver on", "No CUDA GPUs are available"])
def test_a_machine_without_a_gpu_gets_no_warning(says, monkeypatch, caplog):
    if says:
        cuda_that_says(monkeypatch, says)
    assert (find_device("auto").type, caplog.messages) == ("cpu", [])
    with pytest.raises(ShotcallerError, match="finds no GPU"):
        find_device("cuda")


@pytest.mark.parametrize(
    ("says", "cause"), [(None, "built for CPUs alone"), (OLD_DRIVER, "CUDA 13.0.*too old.*12080")]
)
def test_an_unusable_gpu_is_named_once(says, cause, two_nvidia_cards, monkeypatch, caplog):
    if says:
        cuda_that_says(monkeypatch, says)
    assert (find_device("cpu").type, caplog.messages) == ("cpu", [])
    assert [find_device("auto").type for _ in range(2)] == ["cpu", "cpu"]
    with pytest.raises(ShotcallerError, match=cause) as refusal:
        find_device("cuda")
    [warning] = caplog.messages
    assert str(refusal.value).partition("used. ")[2] in warning


@pytest.mark.parametrize(
    ("card", "built", "device"),
    [
        ((7, 0), "sm_75 sm_80 sm_120 compute_120", "cpu"),
        ((8, 9), "sm_75 sm_80 sm_86", "cuda"),
        ((9, 0), "sm_90a", "cuda"),
        ((12, 0), "sm_80 sm_90", "cpu"),
        ((12, 0), "sm_80 compute_90", "cuda"),
    ],
)
def test_a_card_needs_code_in_the_build(card, built, device, monkeypatch, caplog):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: card)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Old Card")
    monkeypatch.setattr(torch.cuda, "get_arch_list", built.split)
    assert find_device("auto").type == device
    assert ("no code for the Old Card" in caplog.text) == (device == "cpu")


@pytest.mark.parametrize("has_tf32", [True, False])
def test_auto_is_tf32_on_a_gpu_that_has_it_and_else_float32(has_tf32, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_tf32_supported", lambda: has_tf32)
    chosen = [choose_precision("auto", torch.device(kind)) for kind in ("cuda", "mps", "cpu")]
    assert chosen == ["tf32" if has_tf32 else "float32", "float32", "float32"]
    assert choose_precision("float32", torch.device("cuda")) == "float32"


def test_the_budget_follows_what_the_weights_leave_of_the_card():
    with torch.device("meta"):
        seven_billion = hf.AutoModelForCausalLM.from_config(hf.LlamaConfig(), dtype=torch.bfloat16)
        small = hf.AutoModelForCausalLM.from_config(hf.GPT2Config())
    budgets = [budget_within(gb * 2**30, seven_billion, 1024) for gb in (16, 24, 80)]
    assert budgets == [256, 1024, 4096]
    assert budget_within(16 * 2**30, small, 1024) == 4096
