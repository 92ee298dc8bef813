"""The Llama example on a small model, with oracles for kernels."""

from types import SimpleNamespace

import pytest
import torch

from examples.llama import curve, speed
from examples.llama.__main__ import print_accuracy
from examples.llama.accuracy import compare
from examples.llama.contenders import make_models
from tests.support.models import VOCABULARY, tiny


@pytest.fixture
def models(kernels):
    return make_models(tiny("llama", vocab_size=256).config, kernels, "cpu")


def test_logits_and_gradients_match_unless_gate_and_up_are_swapped(models, capsys):
    stock, ours = models.values()
    tokens = torch.randint(VOCABULARY, (2, 40))
    comparisons = compare(stock, ours, tokens, None)
    assert len(comparisons) == 2 + len(list(stock.parameters()))
    assert [each for each in comparisons if not each.holds] == []

    mlp = ours.model.layers[1].mlp
    mlp.gate_proj, mlp.up_proj = mlp.up_proj, mlp.gate_proj
    print_accuracy("Swapped", compare(stock, ours, tokens, None))
    assert capsys.readouterr().out.count("FAILED") == len(comparisons)


def test_every_timed_step_of_decode_does_the_same_work(models, monkeypatch):
    monkeypatch.setattr(speed, "CONTEXT", 12)
    calls = speed.decode_calls(models, 2, head=True)
    first, second, stock = calls["ours"]().logits, calls["ours"]().logits, calls["stock"]().logits
    assert torch.equal(first, second)
    torch.testing.assert_close(first, stock, rtol=0, atol=0.1 * stock.std().item())


def test_both_models_learn_alike(models):
    data = curve.batches(1, 16, "cpu")[:1].expand(8, -1, -1)
    stock, ours = (curve.losses(model, data, autocast=True) for model in models.values())
    assert stock[0] - stock[-1] > 10 * (ours - stock).abs().max()


def test_a_race_gives_each_contender_its_own_time(monkeypatch):
    clock = SimpleNamespace(milliseconds=0.0)

    class Event:
        def __init__(self, enable_timing):
            self.at = None

        def record(self):
            self.at = clock.milliseconds

        def elapsed_time(self, end):
            return end.at - self.at

    def taking(milliseconds):
        return lambda: setattr(clock, "milliseconds", clock.milliseconds + milliseconds)

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    assert speed.race({"slow": taking(2), "fast": taking(1.5)}, seconds=1) == {"slow": 2000, "fast": 1500}
    assert 800 < clock.milliseconds < 1200
