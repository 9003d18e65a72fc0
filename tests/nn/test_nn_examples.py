"""The examples run at their full size, and reach what they claim."""

import re
import sys

import pytest
from support import ROOT, run_command


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / f"{name}.py", *arguments]
    return run_command(command, timeout=280).stdout


def numbers(pattern, output):
    return [float(number) for number in re.findall(pattern, output)]


def test_xor():
    output = run_example("xor")
    assert "after 1,000,000 steps" in output
    assert numbers(r"xor \d = (\S+)", output) == pytest.approx([0, 1, 1, 0], abs=1e-3)


@pytest.mark.slow
def test_stylegan_block():
    output = run_example("stylegan_block")
    assert "(512, 512, 3, 3)" in output
    assert numbers(r"within (\S+)", output) == pytest.approx([0, 0, 0], abs=1e-4)


@pytest.mark.slow
def test_digits_cnn():
    pytest.importorskip("sklearn")
    (percent,) = numbers(r"held-out images: (\S+)%", run_example("digits_cnn"))
    assert percent >= 97


@pytest.mark.slow
def test_minilm():
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    output = run_example("minilm", "--check")
    (difference,) = numbers(r"difference from PyTorch: (\S+)", output)
    assert difference < 1e-4
    itself, paraphrase, unrelated = numbers(r"(?m)^ +(-?\d\.\d+) ", output)
    assert itself == 1 > paraphrase > unrelated


@pytest.mark.slow
def test_distilgpt2():
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    output = run_example("distilgpt2", "One, two, three,", "--tokens=4", "--check")
    (difference,) = numbers(r"difference from PyTorch: (\S+)", output)
    assert difference < 1e-2
    assert output.startswith("One, two, three, four, five,")
