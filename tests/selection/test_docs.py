import re
from pathlib import Path

import pytest

PAGE = Path(__file__).parents[2] / "docs/python-api.md"


@pytest.mark.parametrize("block", [0, 1])
def test_the_examples_run(block):
    code = re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[block]
    assert "assert" in code
    exec(code, {})
