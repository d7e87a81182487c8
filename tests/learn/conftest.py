import pytest
import torch


@pytest.fixture(autouse=True)
def use_single_torch_thread():
    """On networks this small, more threads only add synchronisation overhead."""
    torch.set_num_threads(1)
