"""Rows a second that `minilm` labels, against the rows that two peers embed with the same encoder.

It is fitted on 10-shot Banking77 and exported, and `Predictor`, which caches no vectors, labels the
3,080 Test rows. The peers are sentence-transformers, and ONNX Runtime on a float32 export with all
its optimisations, given the rows in order of length. Each peer gets the batch size that
is fastest on every third row. Then the three take turns, and each one's best of three counts.
Loading is not timed. The exported head must give the peers' vectors the same labels.

    python benchmarks/frozen_encoder.py [ROWS [ROUNDS]]
"""

import io
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModel

from learners import command, evaluate, published, texts_and_labels
from shotcaller import Predictor
from shotcaller.learners.linear import LinearHead
from shotcaller.learners.sentences.layout import locate_encoder
from shotcaller.threads import usable_cores

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZES = (16, 32, 64, 128)


def timed(function, *arguments, **options):
    began = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - began, result


class Embedder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = AutoModel.from_pretrained(
            locate_encoder(ENCODER), attn_implementation="eager"
        )

    def forward(self, input_ids, attention_mask):
        mask = attention_mask.float()
        states = self.network(input_ids, attention_mask=(mask[:, None, None] - 1) * 1e9)[0]
        return torch.nn.functional.normalize((states * mask[..., None]).sum(dim=1))


def onnx_session():
    graph, options = io.BytesIO(), onnxruntime.SessionOptions()
    axes = {name: {0: "rows", 1: "tokens"} for name in ("input_ids", "attention_mask")}
    example = tuple(torch.ones(2, 5, dtype=torch.long) for _ in axes)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            Embedder().eval(), example, graph, input_names=[*axes], dynamic_axes=axes, dynamo=False
        )
    options.intra_op_num_threads = usable_cores()
    return onnxruntime.InferenceSession(graph.getvalue(), options, ["CPUExecutionProvider"])


def onnx_embed(session, model, texts, batch_size):
    tokens = model.tokenizer(texts, truncation=True, max_length=model.max_seq_length)["input_ids"]
    order, vectors = np.argsort([len(row) for row in tokens]), []
    for batch in np.split(order, range(batch_size, len(order), batch_size)):
        inputs = model.tokenizer.pad({"input_ids": [tokens[i] for i in batch]}, return_tensors="np")
        vectors += session.run(None, dict(inputs))
    return np.vstack(vectors)[np.argsort(order)]


def peers(texts):
    model = SentenceTransformer(str(locate_encoder(ENCODER)), device="cpu")
    both = {"sentence-transformers": model.encode}
    both["ONNX Runtime"] = partial(onnx_embed, onnx_session(), model)
    for name, embed in both.items():
        embed(texts[:32], batch_size=32)
        best = min(BATCH_SIZES, key=lambda size: timed(embed, texts[::3], batch_size=size)[0])
        yield f"{name}, batches of {best}", partial(embed, batch_size=best)


def main(rows=None, rounds=3):
    file = published("banking77_10shot")
    texts = texts_and_labels(file, "test")[0][:rows]
    with tempfile.TemporaryDirectory() as folder:
        result, _, _ = evaluate(folder, "minilm", file, "eval.max_rows=100")
        command(folder, "export", f"run='{result['run_id']}'", "out=model")
        exported = Path(folder, "model")
        sides = {"Predictor": Predictor(exported, device="cpu").predict, **dict(peers(texts))}
        sides["Predictor"](texts[:32])  # which loads its encoder
        head, seconds, answers = LinearHead.load(exported), dict.fromkeys(sides, np.inf), {}
    for _ in range(rounds):
        for name, side in sides.items():
            spent, answers[name] = timed(side, texts)
            seconds[name] = min(seconds[name], spent)
    labels, ours = answers.pop("Predictor"), seconds["Predictor"]
    print(f"Predictor: {len(texts) / ours:.0f} rows a second")
    for name, vectors in answers.items():
        assert [head.labels[at] for at in head.probabilities(vectors).argmax(axis=1)] == labels
        rate, ratio = len(texts) / seconds[name], seconds[name] / ours
        print(f"{name}: {rate:.0f}, with the same labels. Predictor is {ratio:.2f} times as fast")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
