"""The command as users get it: from a wheel, in a process of its own, outside the checkout."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.slow
@pytest.mark.usefixtures("pythia")  # a first download rightly says more
def test_a_wheel_trains_end_to_end_without_library_noise(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    [wheel] = tmp_path.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    program = (
        "import sys, shotcaller.commands.main as cli; code = cli.main();"
        "from shotcaller.commands import CONFIG_DIR;"
        "print(CONFIG_DIR); sys.exit(code)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "train", "debug=quick", "out=out"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == str(tmp_path / "site" / "shotcaller" / "conf")
    first_words = [line.split()[0] for line in done.stderr.splitlines()]
    assert first_words == ["pythia-14m", "on", *["epoch"] * 3]
    assert json.loads((tmp_path / "out" / "result.json").read_text())["best_epoch"] in (1, 2)
    assert (tmp_path / "mlruns" / "mlflow.db").exists()
