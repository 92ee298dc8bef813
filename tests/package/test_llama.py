"""The Llama example on a small model, with oracles for kernels."""

from types import SimpleNamespace

import pytest
import torch

transformers = pytest.importorskip("transformers")

from examples.llama import speed  # noqa: E402
from examples.llama.__main__ import make_models, print_accuracy  # noqa: E402
from examples.llama.accuracy import compare  # noqa: E402


@pytest.fixture
def models(trainer):
    widths = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 4, "vocab_size": 256}
    config = transformers.LlamaConfig(**widths, num_hidden_layers=2, initializer_range=0.1)
    return make_models(config, trainer, "cpu")


def test_logits_and_gradients_match_unless_gate_and_up_are_swapped(models, capsys):
    stock, ours = models
    tokens = torch.randint(256, (2, 40))
    comparisons = compare(stock, ours, tokens, None)
    assert len(comparisons) == 2 + len(list(stock.parameters()))
    assert [each for each in comparisons if not each.holds] == []

    gate_up = ours.model.layers[1].mlp.gate_up
    gate_up.data = gate_up.data.roll(256, 0)
    print_accuracy("Swapped", compare(stock, ours, tokens, None))
    assert capsys.readouterr().out.count("FAILED") == len(comparisons)


@torch.no_grad()
def test_every_timed_step_of_decode_does_the_same_work(models, monkeypatch):
    monkeypatch.setattr(speed, "CONTEXT", 12)
    calls = speed.model_calls(*models, 2, 1)
    first, second, stock = calls["ours"]().logits, calls["ours"]().logits, calls["stock"]().logits
    assert torch.equal(first, second)
    torch.testing.assert_close(first, stock, rtol=0, atol=0.1 * stock.std().item())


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
    monkeypatch.setattr(speed, "_capture", lambda call: SimpleNamespace(replay=call))
    assert speed.race({"slow": taking(2), "fast": taking(1.5)}, seconds=1) == {"slow": 2000, "fast": 1500}
    assert 800 < clock.milliseconds < 1200
