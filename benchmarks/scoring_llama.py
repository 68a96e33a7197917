"""Rows a second against llama.cpp, in float32, on the same tokens and in one run.

Both sides have distilgpt2 loaded and the demonstrations cached. LLAMA_CPP is the folder that holds
its include/ and lib/, such as a conda environment. An argument limits the rows of each task.
"""

import os
import subprocess
import sys
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from gguf_file import write_gguf
from scoring_work import DISTILGPT2, TASKS, episodes_of, load, score
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings

ROWS_IN_A_BATCH = (1, 8)
FLASH_ATTENTION = (0, 1)
# llama.cpp takes GPT-2's activation from a table in half precision.
TOLERANCE = 0.02


def compile_peer(folder):
    home, program = Path(os.environ["LLAMA_CPP"]), folder / "score"
    flags = ["-std=c++17", "-O3", "-ffast-math", "-march=native", f"-I{home}/include"]
    libraries = [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-lllama"]
    source = Path(__file__).with_suffix(".cpp")
    subprocess.run(["c++", *flags, source, *libraries, "-o", program], check=True)
    return program


def as_numbers(model, episodes):
    """The episodes as the peer reads them."""

    def listed(items):
        items = [str(item) for item in items]
        return " ".join([str(len(items)), *items])

    def row_of(requests):
        [(shared, context)] = {request[:2] for request in requests}
        return f"{shared} {listed(context)} {listed(listed(each.target) for each in requests)}"

    def episode_of(episode):
        demos = builder.demonstrations(episode.demos)
        rows = (episode.task.rows[index] for index in episode.rows)
        asked = [builder.query(demos, row.input, row.options).requests for row in rows]
        # All the demonstrations together may be longer than the model's context.
        seen = demos.tokens[: max(shared for (shared, _, _), *_ in asked)]
        return f"{listed(seen)} {listed(map(row_of, asked))}"

    builder = PromptBuilder(model.tokenizer, PromptSettings())
    return listed(map(episode_of, episodes))


def time_peer(command, numbers):
    """Seconds and losses. The peer is handed tokens, so its time leaves out tokenising."""
    done = subprocess.run(list(map(str, command)), input=numbers, text=True, capture_output=True)
    if done.returncode:
        raise SystemExit(done.stderr[-2000:])
    *losses, seconds = map(float, done.stdout.split())
    return seconds, losses


def compare(program, max_rows=None):
    model, episodes = load(DISTILGPT2), episodes_of(TASKS, max_rows)
    weights, rows = program.with_name("model.gguf"), sum(len(each.rows) for each in episodes)
    write_gguf(model.module, weights)
    peer = [program, weights, torch.get_num_threads()]
    trial = as_numbers(model, episodes_of(TASKS[:1], max_rows or 32))
    best = min(
        product(ROWS_IN_A_BATCH, FLASH_ATTENTION),
        key=lambda settings: time_peer([*peer, *settings], trial)[0],
    )
    print(f"{rows} rows. The peer is fastest with {best[0]} a batch and flash={best[1]}.")
    ours = score(model, episodes)
    seconds, theirs = time_peer([*peer, *best], as_numbers(model, episodes))
    predictions = [row for task in ours.tasks.values() for row in task.predictions]
    losses = [loss for row in predictions for loss in row.losses]
    torch.testing.assert_close(losses, theirs, atol=TOLERANCE, rtol=0)
    print(f"Shotcaller {rows / ours.seconds:.1f} rows/s, llama.cpp {rows / seconds:.1f}")
    print(f"Ours over the peer's: {seconds / ours.seconds:.2f}x")


def main():
    if not os.environ.get("LLAMA_CPP"):
        print("Skipped: set LLAMA_CPP to the folder that holds llama.cpp's include/ and lib/.")
        return
    with TemporaryDirectory() as folder:
        compare(compile_peer(Path(folder)), *map(int, sys.argv[1:]))


if __name__ == "__main__":
    main()
