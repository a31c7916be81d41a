import os
import re
import socket
import subprocess
import sys

import pytest
import ranks
from helpers import ROOT


def torchrun(script, *args):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = [
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--local-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *options, script, *args],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": f"{ROOT}:{ROOT}/tests"},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    return torchrun(ranks.__file__, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize(("check", "device"), ranks.RUNS)
def test_two_ranks(two_ranks, check, device):
    for rank in [0] if check is ranks.survivor_gets_an_error else [0, 1]:
        assert f"rank {rank}: {check.__name__} on {device}\n" in two_ranks.stdout, two_ranks.stderr


def test_ranks_exit_cleanly(two_ranks):
    assert two_ranks.returncode == 0, two_ranks.stderr
    assert "Time stats" not in two_ranks.stderr


def test_mnist_example():
    done = torchrun(ROOT / "examples" / "mnist_ddp.py", "--epochs=1")
    assert done.returncode == 0, done.stderr
    (accuracy,) = re.findall(r"accuracy ([\d.]+)%", done.stdout)
    assert float(accuracy) > 80
