"""Each learner's seconds and memory at ten times the rows, the labels and the candidates.

The usual task has made-up texts: ten to learn from for each label, and as many for Test. Then come
ten times the rows of both kinds; those rows among ten times the labels; and ten candidates on a
usual task. So each job is at most ten times the one it is compared with. The usual task takes only
about a second, and so its figures are means of three tries.

Each figure is one `shotcaller eval -m` on new texts, called in this process once its libraries are
loaded, since their start would hide the growth. Memory is the most that the proportional set
sizes of all processes rose. `minilm` is the real encoder. The other networks are tiny and random,
or pythia-14m, and the server is the tests' mock, so that Shotcaller's own work is what shows.

    python benchmarks/growth.py [LEARNER ...]
"""

import csv
import io
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, redirect_stderr, redirect_stdout
from itertools import count
from pathlib import Path
from threading import Event

import numpy as np
from transformers import AutoTokenizer, BertConfig, BertForSequenceClassification

from learners import memory_of
from shotcaller.commands.main import main as shotcaller
from shotcaller.learners.sentences.layout import locate_encoder

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.served.mock import said, serving

ESTIMATOR = """
import shotcaller
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

@shotcaller.register("learner", "mine")
def mine(alpha=1.0):
    return make_pipeline(TfidfVectorizer(), MultinomialNB(alpha=alpha))
"""
RETRIEVING = "prompt.demonstrations=nearest prompt.encoder=tiny prompt.k=4"
SERVED = "served model.name=mock model.base_url={url}"
# The usual number of labels, the model's settings, and the sweep that makes ten candidates.
LEARNERS = {
    "tfidf": (20, "tfidf", "suite.shots=range(1,11)"),
    "estimator": (20, "mine plugins=[mine]", "model.arguments.alpha=range(1,11)"),
    "minilm": (20, "minilm", "model.arguments.C=range(91,101)"),
    "minilm-tuned": (20, "minilm-tuned model.name=tiny", "model.arguments.C=range(91,101)"),
    "entailment": (3, "bart-mnli model.name=tiny", "eval.max_rows=range(21,31)"),
    "retrieval": (3, f"pythia-14m {RETRIEVING}", "prompt.window=range(500,510)"),
    "served": (3, f"{SERVED} prompt.k=4", "model.revision=a,b,c,d,e,f,g,h,i,j"),
}
TASKS = count()


def write_tiny_network():
    """Gives the words that it knows."""
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1}
    config = BertConfig(**sizes, num_hidden_layers=1, id2label={0: "neutral", 1: "entailment"})
    BertForSequenceClassification(config).save_pretrained("tiny")
    tokenizer = AutoTokenizer.from_pretrained(
        locate_encoder("sentence-transformers/all-MiniLM-L6-v2")
    )
    tokenizer.save_pretrained("tiny")
    return np.array(sorted(w for w in tokenizer.vocab if w.isascii() and w.isalpha() and w[4:]))


def write_task(vocabulary, rows, labels):
    """A text has four of its label's ten words, and six of any, by Zipf's law."""
    number = next(TASKS)
    rng, file = np.random.default_rng(number), Path(f"task{number}.csv")
    words = rng.permutation(vocabulary)
    with file.open("w", newline="") as lines:
        writer = csv.writer(lines)
        writer.writerow(["text", "label", "split"])
        for row in range(2 * rows):
            own = words[::-1][10 * (row % labels) :][:10]
            text = [*rng.choice(own, 4), *words[rng.zipf(1.2, 6) % len(words)]]
            writer.writerow([" ".join(text), own[0], "train" if row < rows else "test"])
    return file


def measure(file, settings):
    """Seconds, and megabytes."""
    words = f"eval -m suite=single suite.root={file} suite.dev_share=0 model={settings}".split()
    before, done, output = memory_of(os.getpid()), Event(), io.StringIO()

    def watch():
        peak = before
        while not done.wait(0.2):
            peak = max(peak, memory_of(os.getpid()))
        return peak

    with ThreadPoolExecutor() as thread, redirect_stdout(output), redirect_stderr(output):
        peak, began = thread.submit(watch), time.perf_counter()
        try:
            failed = shotcaller([*words, "suite.files.kind=classification"])
        finally:
            done.set()
    if failed:
        sys.exit(output.getvalue())
    return np.array([time.perf_counter() - began, (peak.result() - before) / 1e6])


def main(*names):
    with tempfile.TemporaryDirectory() as folder, chdir(folder), serving() as server:
        os.environ["SHOTCALLER_CACHE"] = f"{folder}/cache"
        server.behave = lambda body: said(body, "none")
        vocabulary = write_tiny_network()
        Path("mine.py").write_text(ESTIMATOR)
        print(f"{'Learner':14}{'Ten times the':15}{'Seconds':>8}{'Ratio':>7}{'MB':>7}{'Ratio':>7}")
        for name in names or LEARNERS:
            labels, settings, sweep = LEARNERS[name]
            settings, rows = settings.format(url=server.url), 10 * labels
            measure(write_task(vocabulary, 20, 2), settings)  # loads its libraries
            found = {}
            for case, compared, size, more in (
                ("(usual)", "(usual)", (rows, labels), ""),
                ("candidates", "(usual)", (rows, labels), sweep),
                ("rows", "(usual)", (10 * rows, labels), ""),
                ("labels", "rows", (10 * rows, 10 * labels), ""),
            ):
                tries = 3 if case == "(usual)" else 1
                files = [write_task(vocabulary, *size) for _ in range(tries)]
                found[case] = np.mean([measure(file, f"{settings} {more}") for file in files], 0)
                (seconds, memory), (slower, larger) = found[case], found[case] / found[compared]
                figures = f"{seconds:8.1f}{slower:7.1f}{memory:7.0f}{larger:7.1f}"
                print(f"{name:14}{case:15}{figures}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
