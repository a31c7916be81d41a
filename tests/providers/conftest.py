import pytest

import torch_ort


@pytest.fixture(autouse=True)
def _unbound_afterwards():
    yield
    torch_ort.set_device(1, "CPUExecutionProvider")
    torch_ort.clear_training_ep_instances()
