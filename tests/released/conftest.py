import json
import zipfile

import pytest

from tests.released.surface import HERE


@pytest.fixture
def expected(project):
    """Unpacks format_1.zip into the project, and gives its selection's result.json."""
    zipfile.ZipFile(HERE / "format_1.zip").extractall(project)
    return json.loads((project / "expected.json").read_text())
