"""What counts as an edit of a user's code, each time in a process of its own."""

import json
import subprocess
import sys

import pytest

FILES = {
    "helper.py": "import deeper\ndef a(): return deeper.VALUE\ndef b(): return 'b1'\n",
    "deeper.py": "VALUE = 'deep1'\n",
    "lazy.py": "VALUE = 'lazy1'\n",
    "unused.py": "VALUE = 'unused1'\n",
    "kit/__init__.py": "",
    "kit/rules.py": "from .parts import VALUE\n",
    "kit/parts.py": "VALUE = 'part1'\n",
    "metrics.py": """
import json, numpy, shotcaller
from kit import rules

@shotcaller.register("metric", "of_module")
def of_module(predictions, answers):
    import lazy
""",
    "script.py": """
import functools, json, logging, threading, numpy as np, pandas as pd, shotcaller
import helper, metrics, unused
from scipy.stats import norm
from shotcaller import plugins
from shotcaller.code_hash import hash_of_function

TOKEN, log, rng, lock = "token1", logging.getLogger(), np.random.default_rng(), threading.Lock()
frame = pd.DataFrame({"text": ["row1", "x"], "n": [1, 2]})

@shotcaller.register("metric", "of_script")
def of_script(predictions, answers):
    return helper.a()

def imports(draw):
    from lazy import VALUE

def noise(law, draw):
    return law.rvs()

functions = {
    "a": lambda draw: helper.a(),
    "b": lambda draw: helper.b(),
    "imports": imports,
    "frame": lambda draw: len(frame),
    "object": functools.partial(noise, norm(scale=len("scale1"))),
    "steady": lambda draw: (TOKEN, log, rng, lock, np.mean, {"x", "y", "z"}),
}
hashes = {name: hash_of_function(function) for name, function in functions.items()}
print(json.dumps(hashes | {plugin.name: plugin.version for plugin in plugins.users_plugins()}))
""",
}


@pytest.mark.slow
def test_an_edit_changes_just_what_reaches_it(tmp_path):
    files, before = dict(FILES), None
    (tmp_path / "kit").mkdir()
    for edits, expected in [
        ((), None),
        (("unused1", "token1"), set()),
        (("deep1", "row1"), {"a", "of_script", "frame"}),
        (("lazy1", "scale1"), {"imports", "of_module", "object"}),
        (("b1", "part1"), {"b", "of_script", "of_module"}),
    ]:
        for name in files:
            for word in edits:
                files[name] = files[name].replace(word, f"{word}0")
            (tmp_path / name).write_text(files[name])
        command = [sys.executable, "-B", "script.py"]
        now = json.loads(subprocess.check_output(command, cwd=tmp_path))
        if before:
            assert {name for name in now if now[name] != before[name]} == expected
        before = now
