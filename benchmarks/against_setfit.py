"""`minilm-tuned` against SetFit on the same encoder: seconds and Test accuracy on 10-shot HWU64.

Our seconds are those of a whole `shotcaller eval`, with an empty store and cache: start-up, fit,
storing the model and scoring Test. SetFit's are those of `Trainer.train` alone, with its paper's
settings: 20 iterations, batches of 16 and one epoch. Both use every core. It takes ten minutes.

    python benchmarks/against_setfit.py [ITERATIONS [LABELS]]
"""

import csv
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments

from learners import evaluate, published, texts_and_labels
from shotcaller.learners.sentences.layout import locate_encoder


def with_first_labels(file, count):
    with file.open(newline="", encoding="utf-8") as lines:
        header, *rows = csv.reader(lines)
    kept = sorted({label for _, label, _ in rows})[:count]
    with Path(file.name).open("w", newline="", encoding="utf-8") as copy:
        csv.writer(copy).writerows([header, *(row for row in rows if row[1] in kept)])
    return Path(file.name).resolve()


def setfit(encoder, file, iterations):
    model = SetFitModel.from_pretrained(str(encoder), device="cpu")
    texts, labels = texts_and_labels(file, "train")
    arguments = TrainingArguments(
        num_iterations=iterations,
        batch_size=16,
        num_epochs=1,
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        show_progress_bar=False,
    )
    rows = Dataset.from_dict({"text": texts, "label": labels})
    trainer = Trainer(model=model, args=arguments, train_dataset=rows)
    began = time.perf_counter()
    trainer.train()
    seconds = time.perf_counter() - began
    texts, labels = texts_and_labels(file, "test")
    return np.mean(np.array(model.predict(texts)) == labels), seconds


def main(iterations=20, labels=None):
    encoder = locate_encoder("sentence-transformers/all-MiniLM-L6-v2")
    file = published("hwu64_10shot")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        file = with_first_labels(file, labels)
        result, ours, _ = evaluate(folder, "minilm-tuned", file, "model.device=cpu")
        print(f"minilm-tuned, whole command: {ours:.1f} s, {100 * result['mean']:.1f}", flush=True)
        accuracy, theirs = setfit(encoder, file, iterations)
    print(f"SetFit, fit alone: {theirs:.1f} s, {100 * accuracy:.1f}")
    print(f"{theirs / ours:.1f} times as fast, {100 * (result['mean'] - accuracy):+.1f} points")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
