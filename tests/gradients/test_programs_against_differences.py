import pytest

from gradients.differences import check
from gradients.programs import PROGRAMS


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_gradient_agrees_with_differences(device, name):
    function, args = PROGRAMS[name]
    check(device, function, *args)
