"""SmolLM2 behind llama-server and `transformers serve`, against its answers in this process."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from shotcaller.data.episodes import Episode
from shotcaller.data.records import EvalTask, Example
from shotcaller.errors import HaltError
from shotcaller.learners.files import locate_model
from shotcaller.learners.served.questions import questions_of
from tests.served.asking import learner

pytestmark = pytest.mark.slow

MODEL, KEY, CONTEXT = "HuggingFaceTB/SmolLM2-135M-Instruct", "not-a-real-key", 256
COLOURS = ("red", "green", "blue")


def colours(*things, options=COLOURS):
    return [
        Example(f"The {thing} is {colour}. Its colour?", colour, options)
        for thing, colour in things
    ]


DEMOS = colours(("car", "red"), ("sea", "blue"), ("leaf", "green"), ("hat", "blue"))
ASKED = (("door", "green"), ("cup", "red"), ("kite", "blue"))


def episode(rows, demos=DEMOS):
    task = EvalTask("colours", "classification", "accuracy", rows, demos)
    return Episode(task, 0, tuple(demos), tuple(range(len(rows))))


@contextmanager
def started(folder, *command, **variables):
    """Yields the server's address, once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, log = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)], folder / "log"
    with log.open("w") as output:
        process = psutil.Popen(command, stdout=output, stderr=output, env=os.environ | variables)
    try:
        deadline = time.monotonic() + 300
        while True:
            with (
                suppress(OSError),
                build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/health"),
            ):
                break
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        with suppress(psutil.NoSuchProcess):
            for one in [*process.children(recursive=True), process]:
                one.kill()
        process.wait()


@pytest.fixture(scope="module")
def llama_server(tmp_path_factory):
    if not (program := shutil.which("llama-server")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs llama-server on the PATH")
    folder = tmp_path_factory.mktemp("llama")
    writer, weights = Path(__file__).parents[2] / "benchmarks/gguf_file.py", folder / "smollm2.gguf"
    subprocess.run([sys.executable, writer, weights], check=True)
    options = "-m", weights, "-c", 2 * CONTEXT, "-np", 2, "-t", 1, "--api-key", KEY
    with started(folder, program, *options) as url:
        yield url


@pytest.fixture(scope="module")
def transformers_serve(tmp_path_factory):
    program, folder = Path(sys.executable).with_name("transformers"), locate_model(MODEL)
    options = "--device", "cpu", "--dtype", "float32", "--max-model-len", CONTEXT
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with started(
        tmp_path_factory.mktemp("serve"), program, "serve", folder, *options, **offline
    ) as url:
        yield url, str(folder)


@pytest.fixture(scope="module")
def reference():
    """For a conversation, its length in tokens and the greedy reply."""
    from transformers import AutoModelForCausalLM, AutoTokenizer  # noqa: PLC0415

    tokenizer = AutoTokenizer.from_pretrained(locate_model(MODEL))
    model = AutoModelForCausalLM.from_pretrained(locate_model(MODEL), dtype="float32")

    def reply(messages):
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        length = prompt["input_ids"].shape[1]
        [tokens] = model.generate(**prompt, do_sample=False, max_new_tokens=16)
        return length, tokenizer.decode(tokens[length:], skip_special_tokens=True)

    return reply


@pytest.fixture(params=["llama_server", "transformers_serve"])
def real(request, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    found = request.getfixturevalue(request.param)
    url, name = (found, "smollm2") if request.param == "llama_server" else found
    return learner(url, name, api_key_env="MY_KEY")


def test_a_server_gives_the_models_own_answers_and_an_overflow_drops_demonstrations(
    real, reference, request, caplog
):
    caplog.set_level("INFO", "shotcaller")
    model, asked = real.load(None), episode(colours(*ASKED))
    result = model.score([asked])
    expected = [reference(one.messages()) for one in questions_of([asked], real.settings)]
    assert [(one.usage.input_tokens, one.reply) for one in result.predictions] == expected
    assert len({one.prediction for one in result.predictions}) > 1
    assert ("by a grammar" if "llama" in request.node.name else "free text") in caplog.text

    [[prediction]] = model.predict([episode(colours(ASKED[0]), DEMOS * 5)])
    assert 4 < prediction.k < 20 and prediction.usage.input_tokens < CONTEXT
    assert prediction.prediction in COLOURS


def test_llama_server_is_held_to_any_label_and_refuses_a_wrong_key(llama_server, monkeypatch):
    model = learner(llama_server, "smollm2", api_key_env="MY_KEY")
    odd = episode(colours(ASKED[0], options=('say "é"', "back\\slash | 正")), demos=())
    monkeypatch.setenv("MY_KEY", "wrong")
    with pytest.raises(HaltError, match="refuses the key in MY_KEY"):
        model.load(None).predict([odd])
    monkeypatch.setenv("MY_KEY", KEY)
    [[prediction]] = model.load(None).predict([odd])
    assert prediction.reply in odd.task.rows[0].options
