"""Choosing a device, with a pretended driver."""

import os
import re
import threading
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from manygwas import InputError, scan_arrays
from manygwas.compute import devices
from manygwas.compute.backend import choose_backend
from manygwas.compute.devices import claim_device, resolve_device

CUDA_13 = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
CUDA_12 = ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90"]
OLD_BUILD = r"pip install torch==[\d.]+\+cu126 --index-url https://download.pytorch.org/whl/cu126"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Takes the compute capabilities that torch sees, and the card that nvidia-smi lists."""

    def pretend(*seen, built=CUDA_13, cuda="13.0", listed=None):
        cards = [
            SimpleNamespace(name=f"card {n}", uuid=n, major=one // 10, minor=one % 10)
            for n, one in enumerate(seen)
        ]
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(cards))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(cards))
        monkeypatch.setattr(torch.cuda, "get_device_properties", cards.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built)
        name, driver, capability = listed or ("", "", "")
        script = f"case $1 in *name*) echo '{name}, {driver}';; *) echo {capability};; esac"
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script if listed else 'exit 9'}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("manygwas.analyses.scan.arrays.choose_backend", choose_backend.__wrapped__)
    devices._warn_once.cache_clear()
    return pretend


@pytest.mark.parametrize(
    ("seen", "others", "words"),
    [
        ([70], {}, f"capability is 7.0.*{OLD_BUILD}"),
        ([60], {}, f"capability is 6.0.*{OLD_BUILD}"),
        ([37], {}, "so old a card"),
        ([120], {"built": CUDA_12, "cuda": "12.6"}, "whl/cu130"),
        ([], {"listed": ("A100", "535.104.05", "8.0")}, f"535.104.05, is too old.*{OLD_BUILD}"),
        ([], {"listed": ("V100", "470.82", "unknown")}, f"raised to 525.*{OLD_BUILD}"),
        ([], {"listed": ("L40", "580.1", "8.9"), "cuda": None}, f"without CUDA.*{OLD_BUILD}"),
        ([], {"listed": ("L40", "580.1", "8.9")}, "CUDA did not start"),
    ],
)
def test_an_unusable_card_gets_the_line_that_works(machine, caplog, seen, others, words):
    machine(*seen, **others)
    for name, scheduled in (("cuda", False), ("auto", True)):
        with pytest.raises(InputError, match=words), claim_device(name, scheduled) as device:
            resolve_device(device)
    assert not caplog.messages
    with claim_device("auto", False) as device:
        assert device == "cpu"
    random = np.random.default_rng(0)
    assert scan_arrays(random.integers(0, 3, (30, 2)), random.normal(size=(30, 1))).t.all()
    [said] = [message for message in caplog.messages if "on the CPU" in message]
    assert re.search(words, said)


def test_torchs_own_word_on_the_driver_is_enough(machine, monkeypatch):
    machine()
    said = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12020)."
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn(said, stacklevel=1))
    with pytest.raises(InputError, match=f"too old for CUDA 13.0.*{OLD_BUILD}"):
        resolve_device("cuda")


def test_no_card_or_a_hidden_one_is_no_news(machine, monkeypatch, caplog):
    machine()
    assert resolve_device("auto").type == "cpu"
    machine(listed=("A100", "535.104.05", "8.0"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert (resolve_device("auto").type, caplog.messages) == ("cpu", [])


def test_a_usable_card_beside_an_unusable_one_is_used(machine):
    machine(61, 89, 130)  # the second runs the code for 8.6, and the third the PTX
    with claim_device("auto", False) as first, claim_device("auto", False) as second:
        assert (first, second) == ("cuda:1", "cuda:2")
    assert resolve_device("auto") == resolve_device("cuda") == resolve_device("cuda:1")
    for name, words in (("cuda:0", OLD_BUILD), ("cuda:3", "no GPU as cuda:3"), ("cudas", "Use")):
        with pytest.raises(InputError, match=words):
            resolve_device(name)


def test_each_shard_on_a_workstation_gets_its_own_gpu(machine):
    machine(80, 90)
    late = []

    def third_shard():
        with claim_device("auto", False) as device:
            late.append(device)

    with claim_device("auto", False) as first:
        with claim_device("cuda", False) as second:
            waiting = threading.Thread(target=third_shard)
            waiting.start()
            waiting.join(0.3)
            assert (first, second, late) == ("cuda:0", "cuda:1", [])
        waiting.join()
    assert late == ["cuda:1"]


def test_a_job_that_asked_for_a_gpu_never_falls_back_in_silence(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with (
        claim_device("auto", True) as device,
        pytest.raises(InputError, match=r"scan\.device: cpu"),
    ):
        choose_backend.__wrapped__(device)
    with claim_device("cpu", True) as device:
        assert device == "cpu"
