import re
import runpy
import sys

import pytest


@pytest.fixture
def run_example(request, monkeypatch, capsys):
    folder = request.config.rootpath / "examples"
    monkeypatch.syspath_prepend(folder)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(folder / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_ort_trainer_learns_the_digits(run_example):
    assert float(re.search(r"accuracy (.*)%", run_example("ort_trainer.py", "--epochs", "1"))[1]) > 80


def test_gradient_optimizer_improves_the_network(run_example):
    assert float(re.search(r"after (.*)", run_example("gradient_optimizer.py"))[1]) > 0.9


def test_onnxblock_learns_the_digits_and_saves_them(run_example, tmp_path):
    output = run_example("onnxblock_mnist.py", "--epochs", "1", "--checkpoint", str(tmp_path / "digits"))
    assert float(re.search(r"accuracy (.*)%", output)[1]) > 85
    assert (tmp_path / "digits").stat().st_size > 4 * 784 * 500
