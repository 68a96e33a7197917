"""Exports under MLflow, in an environment that has their requirements and no Shotcaller."""

import json
import os
import socket
import subprocess
import sys
import sysconfig
import time
import venv
from contextlib import contextmanager, suppress
from importlib.metadata import distribution
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import psutil
import pytest
from mlflow import MlflowClient
from packaging.requirements import Requirement

from shotcaller import Predictor
from tests.export.test_predict import DATA, PROMPTED, column, labelled, write_rows
from tests.learners.conftest import predictions_of, write_tickets
from tests.learners.test_commands import MY_PLUGINS

pytestmark = pytest.mark.slow

LOAD = """
import importlib.util, json, sys
assert importlib.util.find_spec("shotcaller") is None
import mlflow.pyfunc, pandas
from shotcaller_cases import CASES
answers = []
for address, rows, params in CASES:
    try:
        found = mlflow.pyfunc.load_model(address).predict(pandas.DataFrame(rows), params)
        answers.append(found.to_dict("list"))
    except ValueError as error:
        answers.append(str(error))
print(json.dumps(answers))
"""


def needed_by(lines):
    """The installed distributions that pip would take for these requirements."""
    found, wanted = {}, [Requirement(line) for line in lines]
    for requirement in wanted:  # the list grows as it is read
        if (key := (requirement.name.lower(), *sorted(requirement.extras))) not in found:
            found[key] = installed = distribution(requirement.name)
            for more in map(Requirement, installed.requires or ()):
                extras = ["", *requirement.extras]
                if not more.marker or any(more.marker.evaluate({"extra": e}) for e in extras):
                    wanted.append(more)
    return found.values()


def fresh_environment(place, model):
    """The variables of a new virtual environment, with links to what the model requires."""
    venv.create(place, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": place}))
    for installed in needed_by((model / "requirements.txt").read_text().splitlines()):
        for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
            with suppress(FileExistsError):
                (packages / name).symlink_to(installed.locate_file(name))
    # The server is started by this name.
    (place / "bin/uvicorn").write_text(f'#!/bin/sh\nexec {place}/bin/python -m uvicorn "$@"\n')
    (place / "bin/uvicorn").chmod(0o755)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return variables | {"PATH": f"{place}/bin:/usr/bin:/bin", "HF_HUB_OFFLINE": "1"}


def loaded(place, variables, *cases):
    """What each model answers to its rows and params, or its error."""
    (place / "shotcaller_cases.py").write_text(f"CASES = {cases!r}")
    done = subprocess.run(
        [place / "bin/python", "-c", LOAD], cwd=place, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@contextmanager
def serving(place, variables, address):
    """Yields the function that posts a request to `mlflow models serve`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = "models", "serve", "-m", address, "--env-manager=local", "--host=127.0.0.1"
    command = [place / "bin/python", "-m", "mlflow", *words, f"--port={port}"]
    server, opener = psutil.Popen(command, cwd=place, env=variables), build_opener(ProxyHandler({}))

    def post(body):
        url, headers = f"http://127.0.0.1:{port}/invocations", {"Content-Type": "application/json"}
        with opener.open(Request(url, json.dumps(body).encode(), headers), timeout=120) as answer:
            return json.load(answer)["predictions"]

    try:
        deadline = time.monotonic() + 300
        while server.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), opener.open(f"http://127.0.0.1:{port}/ping", timeout=5):
                break
            time.sleep(0.5)
        yield post
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in (*server.children(recursive=True), server):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        server.wait()


def exported(shotcaller, run, name, *words):
    done = shotcaller("export", f"run={run}", f"out={name}", *words)
    assert done.code == 0, done.err
    return Path(name).resolve()


def test_the_run_predict_predictor_and_the_server_agree_on_every_row(shotcaller, tmp_path_factory):
    write_tickets("tickets.csv")
    run = shotcaller("train", *DATA, "model=tfidf").result["run_id"]
    logged = predictions_of(run)
    texts, answers = column(logged, "input"), column(logged, "prediction")
    shares = pytest.approx([max(row["probabilities"]) for row in logged], abs=1e-6)
    for _ in range(2):
        model = exported(shotcaller, run, "model", "register=tickets")
        assert json.loads((model / "result.json").read_text())["registered"] == "models:/tickets/1"
    store = f"sqlite:///{Path.cwd()}/mlruns/mlflow.db"
    assert MlflowClient(store).get_model_version("tickets", "1").run_id == run
    assert not Path("mlflow.db").exists()
    for path in filter(Path.is_file, model.rglob("*")):
        assert not any(str(at).encode() in path.read_bytes() for at in (Path.cwd(), sys.prefix))

    write_rows("new.csv", [("text",), *zip(texts)])
    for words in ("model.name=model", f"run={run}"):
        shotcaller("predict", "path=new.csv", words)
        assert column(labelled(), "prediction") == answers
        assert list(map(float, column(labelled(), "confidence"))) == shares
    assert Predictor(model).predict(texts) == answers

    Path("my_plugins.py").write_text(MY_PLUGINS)
    own = "plugins=[my_plugins]"
    refitted = shotcaller("train", *DATA, "model=first_word", own).result["run_id"]
    with_code = exported(shotcaller, refitted, "own", "rows=true", own)

    place = tmp_path_factory.mktemp("fresh")
    variables = fresh_environment(place, model) | {"MLFLOW_TRACKING_URI": store}
    assert not list(place.glob("lib/*/site-packages/torch"))
    cases = [(str(at), {"input": texts}, None) for at in (model, "models:/tickets/1", with_code)]
    *ours, theirs = loaded(place, variables, *cases)
    assert ours == [{"prediction": answers, "confidence": shares}] * 2
    assert theirs["prediction"] == column(predictions_of(refitted), "prediction")
    assert set(theirs["confidence"]) == {None}
    with serving(place, variables, str(model)) as post:
        served = post({"dataframe_records": [{"input": text} for text in texts]})
        assert (column(served, "prediction"), column(served, "confidence")) == (answers, shares)
        assert column(post({"inputs": {"input": texts}}), "prediction") == answers


def test_a_prompted_model_brings_its_demonstrations_or_asks_for_them(shotcaller, tmp_path_factory):
    write_tickets("tickets.csv")
    run = shotcaller("train", *DATA, *PROMPTED).result["run_id"]
    logged = [row for row in predictions_of(run) if row["demo_seed"] == 13]
    rows = {"input": column(logged, "input")}
    whole, bare = exported(shotcaller, run, "whole", "rows=true"), exported(shotcaller, run, "bare")
    shown = json.loads((whole / "demonstrations.json").read_text())
    params = {f"demonstration_{part}s": column(shown, part) for part in ("input", "output")}
    place = tmp_path_factory.mktemp("fresh")
    cases = (str(whole), rows, None), (str(bare), rows, params), (str(bare), rows, None)
    own, given, refusal = loaded(place, fresh_environment(place, whole), *cases)
    assert own == given and own["prediction"] == column(logged, "prediction")
    assert "learns from demonstrations" in refusal
