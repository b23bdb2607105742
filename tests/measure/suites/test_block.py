import pytest

from coda_mini.measure.benchmark import validate
from coda_mini.measure.suites.block import block
from coda_mini.measure.suites.loss import loss
from coda_mini.measure.suites.train import train
from coda_mini.nn.model import Architecture

ARCH = Architecture(0, d=64, ffn=96, layers=1, heads=4, kv_heads=2, head_size=16)


@pytest.mark.parametrize("backward", [False, True])
def test_the_block_agrees_with_its_peers_in_their_own_layout(backward):
    benchmark = block("cpu", arch=ARCH, backward=backward, tokens=24)
    validation = validate(benchmark)
    benchmark.floor()
    assert validation.errors["coda"] < 0.02 and validation.counts["coda"].bytes < validation.counts["unfused"].bytes


def test_the_training_step_agrees_with_transformers():
    benchmark = train("cpu", arch=ARCH, layers=2, vocab_size=100, tokens=12)
    benchmark.floor()
    assert validate(benchmark).errors["coda"] < 0.01


def test_the_loss_agrees_with_its_peers():
    assert validate(loss("cpu", d=32, vocab_size=200, tokens=24)).errors["coda"] < 0.01
