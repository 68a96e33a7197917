"""Rows a second against llama.cpp, in float32, on the same tokens and in one run.

LLAMA_CPP is the folder that holds its include/ and lib/, such as a conda environment.
"""

import os
import subprocess
from itertools import product
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import torch

from gguf_file import write_gguf
from scoring_work import DISTILGPT2, SMOLLM2, TASKS, episodes_of, load, score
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


def compare(name, tasks, program, passes=2):
    model, episodes = load(name), episodes_of(tasks)
    weights, rows = program.with_name("model.gguf"), sum(len(each.rows) for each in episodes)
    write_gguf(model.module, weights)
    peer = [program, weights, torch.get_num_threads()]
    trial = as_numbers(model, episodes_of(tasks[:1], max_rows=32))
    best = min(
        product(ROWS_IN_A_BATCH, FLASH_ATTENTION),
        key=lambda settings: time_peer([*peer, *settings], trial)[0],
    )
    print(f"{name}, {rows} rows. The peer is fastest with {best[0]} a batch and flash={best[1]}.")
    ratios = []
    for _ in range(passes):
        ours = score(model, episodes)
        seconds, theirs = time_peer([*peer, *best], as_numbers(model, episodes))
        predictions = [row for task in ours.tasks.values() for row in task.predictions]
        losses = [loss for row in predictions for loss in row.losses]
        torch.testing.assert_close(losses, theirs, atol=TOLERANCE, rtol=0)
        ratios.append(seconds / ours.seconds)
        print(f"Shotcaller {rows / ours.seconds:.1f} rows/s, llama.cpp {rows / seconds:.1f}")
    print(f"Ours over the peer's: {median(ratios):.2f}x", flush=True)


def main():
    if not os.environ.get("LLAMA_CPP"):
        print("Skipped: set LLAMA_CPP to the folder that holds llama.cpp's include/ and lib/.")
        return
    with TemporaryDirectory() as folder:
        program = compile_peer(Path(folder))
        compare(DISTILGPT2, TASKS, program)
        compare(SMOLLM2, TASKS[::3], program)


if __name__ == "__main__":
    main()
