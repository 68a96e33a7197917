"""A plug-in gets its secrets, and no file or line of output does."""

import json
import shlex
import zipfile
from pathlib import Path

import pytest
import yaml

import shotcaller as library
from shotcaller import redaction
from shotcaller.redaction import HIDDEN, public, public_override, without_secrets

PLUGINS = """
import os
import shotcaller

@shotcaller.register("source", "database")
def database(token, url, login="", fails=False):
    assert token == os.environ["DB_TOKEN"] and url.startswith("postgresql://ann:hunter22@")
    assert login == os.environ["WHO"]
    if fails:
        raise ConnectionError(f"{token} is refused, and so are hunter22 and {login}")
    for n in range(12):
        yield {"task": "sums", "input": f"{n} + 1", "output": str(n + 1)}
"""
SECRETS = ("first-t0ken", "second-t0ken", "hunter22", "opaque-login", "s1gnature")
SOURCE = (
    *("plugins=[my_plugins,tests.fake_learner]", "model=fake", "trainer.max_epochs=1"),
    *("train_data=database", "train_data.arguments.token=${oc.env:DB_TOKEN}"),
    "train_data.arguments.url='postgresql://ann:hunter22@db/runs?table=a&sig=s1gnature'",
    "train_data.arguments.login=${oc.env:WHO}",
)


@pytest.fixture(autouse=True)
def _environment(project, monkeypatch):
    (project / "my_plugins.py").write_text(PLUGINS)
    monkeypatch.setenv("DB_TOKEN", "first-t0ken")
    monkeypatch.setenv("WHO", "opaque-login")
    yield
    redaction.stand_ins.clear()


def leaks(project, *done):
    places = {f"command {n}": (one.out + one.err).encode() for n, one in enumerate(done)}
    for path in project.rglob("*"):
        if path.is_file() and "my_plugins" not in path.name:
            places[str(path)] = path.read_bytes()
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    places[str(path)] += b"".join(map(archive.read, archive.namelist()))
    return [(at, one) for at, data in places.items() for one in SECRETS if one.encode() in data]


@pytest.mark.slow
def test_no_command_stores_or_prints_them_and_a_new_token_is_no_new_candidate(
    shotcaller, project, monkeypatch
):
    def ok(*words):
        done.append(shotcaller(*words))
        assert done[-1].code == 0, done[-1].err
        assert leaks(project, *done) == []
        return done[-1]

    done = []
    shown = yaml.safe_load(ok("train", *SOURCE, "--show-config").out)["train_data"]["arguments"]
    assert shown == {
        "token": "${oc.env:DB_TOKEN}",
        "url": f"postgresql://{HIDDEN}@db/runs?table=a&sig={HIDDEN}",
        "login": "${oc.env:WHO}",
    }
    ok("train", *SOURCE, "dry_run=true")
    first = ok("train", *SOURCE).result
    monkeypatch.setenv("DB_TOKEN", "second-t0ken")
    again = ok("train", *SOURCE, "train_data.arguments.token=second-t0ken").result
    assert (again["run_id"], again["candidate"]) == (first["run_id"], first["candidate"])

    sweep = ("optim.lr=2e-5,1e-2", "train_data.arguments.token=second-t0ken")
    for words in ([*SOURCE, *sweep, "selector.launch=false"], []):
        if not words:
            ok("select", *SOURCE, *sweep, "selector.budget=2")
        how = shlex.split(ok("select", *words).result["next"][0]["how"])
        assert "${oc.env:WHO}" in " ".join(how)
        assert f"replace {HIDDEN}" in shotcaller(*how[1:]).err
    ok("report")
    ok("export", f"run={first['run_id']}", "out=model")
    assert "database" in Path("model/README.md").read_text()


def test_a_source_in_a_mix_that_quotes_them_in_its_error(shotcaller, project):
    url = "'postgresql://ann:hunter22@db'"
    arguments = f"{{token:first-t0ken,url:{url},login:${{oc.env:WHO}},fails:true}}"
    mix = f"train_data.mix=[{{name:database,arguments:{arguments}}}]"
    done = [shotcaller("train", *SOURCE[:3], text) for text in (mix, mix[:-1], mix + "]")]
    assert "is refused, and so are" in done[0].err
    assert [one.code for one in done] == [1, 1, 1]
    assert leaks(project, *done) == []
    mixed = {"name": "database", "arguments": {"token": "first-t0ken", "fails": True}}
    mixed["arguments"] |= {"url": url.strip("'"), "login": "opaque-login"}
    settings = {"plugins": ["my_plugins", "tests.fake_learner"], "model": "fake"}
    with pytest.raises(library.ShotcallerError, match="is refused") as raised:
        library.train(settings | {"train_data.mix": [mixed]})
    assert not any(secret in str(raised.value) for secret in SECRETS[:3])


@pytest.mark.slow
def test_a_launchers_files_have_none(shotcaller, project):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    done = shotcaller("train", *SOURCE, "hydra/launcher=submitit_local")
    assert done.code == 0, done.err
    assert list(project.rglob("*submitted.pkl"))
    assert leaks(project, done) == []


@pytest.mark.slow
def test_a_setting_from_the_environment_counts_and_a_secret_does_not(shotcaller, monkeypatch):
    def run(skill, key):
        monkeypatch.setenv("NOTE", skill)
        callback = f"trainer.callbacks=[{{_target_:any.Thing,api_key:{key}}}]"
        done = shotcaller(
            "train", *SOURCE[:3], "model.arguments.crashes_on=${oc.env:NOTE}", callback
        )
        assert done.code == 0, done.err
        assert skill not in done.out + done.err + json.dumps(done.result)
        return done.result["run_id"]

    assert (
        run("no-such-task", "aaaaaaaa") == run("no-such-task", "bbbbbbbb") != run("nor-this", "c")
    )


@pytest.mark.parametrize(
    "arguments",
    [
        {"password": 1234567},
        {"apiKey": "1234567"},
        {"aws_secret_access_key": "1234567"},
        {"key": "a1234567890123456789"},
        {"auth": ["ann", "1234567"]},
        {"credentials": {"name": "1234567"}},
        {"headers": {"Authorization": "Basic 1234567", "X-Api-Key": "1234567"}},
        {"header": "Bearer abc1234567"},
        {"dsn": "host=db password=1234567 user=ann"},
        {"odbc": "Server=db;Pwd=1234567;"},
        {"urls": ["https://host/a.csv?X-Amz-Signature=1234567", "https://1234567@host"]},
        {"any": "hf_1234567abcdefghijklmnop"},
    ],
)
def test_plain_secrets_are_known(arguments):
    config = {"model": {"arguments": arguments}}
    other = json.loads(json.dumps(config).replace("1234567", "7654321"))
    assert "1234567" not in str(public(config))
    assert without_secrets(config) == without_secrets(other)
    assert "1234567" not in public_override(f"model.arguments={arguments}".replace("'", ""))


def test_ordinary_settings_are_left_alone():
    arguments = {
        **{"max_tokens": 5000, "tokenizer": "gpt2", "pad_token": "<pad>", "use_auth_token": True},
        **{"key": "text", "api_key_env": "MY_KEY", "token_pattern": r"\w+", "author": "ann"},
        **{"url": "https://host/rows?table=a&limit=5", "query": "select * where pass=1"},
    }
    config = {"model": {"arguments": arguments}, "prompt": {"labels": {"arguments": "token=abc"}}}
    assert public(config) == without_secrets(config) == config
    for key, value in arguments.items():
        assert public_override(text := f"model.arguments.{key}={str(value).lower()}") == text


LEARNER = """
import os
import shotcaller

class Remote:
    def __init__(self, api_key, size):
        assert (api_key, size) == (os.environ["DB_TOKEN"], 3)
        self.api_key = api_key

    def fit(self, texts, labels):
        print("signing in with", self.api_key, flush=True)
        self.label = min(labels)

    def predict(self, texts):
        return [self.label] * len(texts)

shotcaller.register("learner", "remote")(Remote)
"""


@pytest.mark.slow
def test_an_estimators_key_is_not_exported_and_is_asked_for_again(shotcaller, project):
    (project / "my_plugins.py").write_text(LEARNER)
    rows = (f"text {n} of {n * n},{'ab'[n % 2]}\n" for n in range(40))
    (project / "rows.csv").write_text("text,label\n" + "".join(rows))
    arguments = ("model.arguments.api_key=${oc.env:DB_TOKEN}", "model.arguments.size=3")
    data = ("suite=single", "suite.root=rows.csv")
    trained = shotcaller("train", "plugins=[my_plugins]", "model=remote", *arguments, *data)
    assert trained.code == 0, trained.err
    exported = shotcaller("export", f"run={trained.result['run_id']}", "rows=true", "out=model")
    assert exported.code == 0, exported.err
    assert any("signing in with" in path.read_text() for path in project.rglob("log.txt"))
    assert leaks(project, trained, exported) == []
    with pytest.raises(library.ShotcallerError, match="api_key was not stored"):
        library.Predictor("model")
    predictor = library.Predictor("model", arguments={"api_key": "first-t0ken"})
    assert predictor.predict(["new"]) == ["a"]


@pytest.mark.parametrize(
    ("name", "one", "other"),
    [("yes_token", "Yes", "true"), ("oov_token", "<unk>", "[OOV]"), ("low_pass", 2000, 4000)],
)
def test_a_setting_that_only_sounds_secret_counts_in_the_identity(name, one, other):
    for value in (one, other):
        assert without_secrets({"arguments": {name: value}}) == {"arguments": {name: value}}
    for secret in ({"api_token": one}, {"shop_token": "k3j4h5g6f7d8"}, {"shop_pass": one}):
        assert set(public({"arguments": secret})["arguments"].values()) == {HIDDEN}
