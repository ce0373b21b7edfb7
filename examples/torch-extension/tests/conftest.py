import pytest
import torch


@pytest.fixture
def signal():
    return torch.randn(3, 16, generator=torch.Generator().manual_seed(0))
