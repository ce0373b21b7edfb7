import pytest
import slimarray
import slimarray_lazy


@pytest.mark.parametrize("values", [[], [1, 2, 3], [100, 100], [-100, -100], [100, 100, -100]], ids=str)
def test_agrees_with_eager(values):
    assert slimarray.total(values, "lazy") == slimarray.total(values, "eager")


def test_refuses_text():
    with pytest.raises(TypeError):
        slimarray_lazy.total(["1"])
