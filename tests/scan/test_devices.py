"""Choosing a device, with a pretended driver."""

import threading
from types import SimpleNamespace

import pytest
import torch

from manygwas import InputError
from manygwas.scan.backend import choose_backend
from manygwas.scan.devices import claim_device


def test_each_shard_on_a_workstation_gets_its_own_gpu(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda n: SimpleNamespace(uuid=n))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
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
