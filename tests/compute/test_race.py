"""Which product a scan takes on a CPU."""

import pytest
import torch

from manygwas.compute import race
from manygwas.compute.backend import Backend, choose_backend
from manygwas.compute.choice import check_bits, for_scan
from manygwas.kernels.compiled import library
from manygwas.kernels.compiled.linked import LinkedProduct
from manygwas.kernels.planes import TorchProduct
from outside import absent

TINY, SMALL = race.Size(500, 8, 10**6), race.Size(4000, 200, 100)
LARGE = race.Size(10**5, 16, 10**7)


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    if not library.usable():
        absent("needs a C compiler when the package is installed")
    monkeypatch.delenv("MANYGWAS_KERNELS", raising=False)
    monkeypatch.setattr(race, "_raced", race._raced.__wrapped__)


def chosen(size):
    return for_scan(choose_backend.__wrapped__("cpu"), False, size).product


@pytest.mark.parametrize("name", library.usable())
def test_a_build_can_be_forced_at_any_size(monkeypatch, name):
    monkeypatch.setenv("MANYGWAS_KERNELS", name)
    tiny, small, large = map(chosen, (TINY, SMALL, LARGE))
    assert {one.library.name for one in (tiny, small, large)} == {name}
    assert not isinstance(tiny, LinkedProduct)
    assert small.breakeven > 0 and large.breakeven > 0
    check_bits(Backend(torch.device("cpu"), large), True)


@pytest.mark.parametrize("torch_wins", [False, True])
def test_the_faster_product_wins_the_race(monkeypatch, torch_wins):
    clock, unpacked, threads = [0.0], TorchProduct.unpacked, torch.get_num_threads()

    def tick():
        clock[0] += 1
        return clock[0]

    def timed(*arguments):
        clock[0] += -0.5 if torch_wins else 0.5
        return unpacked(*arguments)

    monkeypatch.setattr(race.time, "thread_time", tick)
    monkeypatch.setattr(TorchProduct, "unpacked", timed)
    assert type(chosen(LARGE)) is (TorchProduct if torch_wins else LinkedProduct)
    assert torch.get_num_threads() == threads
