"""What a token costs with an instruction, a template, a chat format and T5, beside lm-eval.

Takes the rows of each task and the number of passes, by default 24 and 3.
"""

import sys
import time
from statistics import median

import torch
from lm_eval.models.huggingface import HFLM
from transformers import AutoModelForSeq2SeqLM

from scoring_work import episodes_of, load, score

CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
T5 = "google/flan-t5-small"
TASKS = ("emo", "commonsense_qa", "financial_phrasebank")
FORMATS = {
    "plain": (CHAT_MODEL, {}),
    "instruction": (CHAT_MODEL, {"instruction": "Give each text the answer that fits it best."}),
    "template": (CHAT_MODEL, {"template": "Text: {input}\nAnswer:"}),
    "chat": (CHAT_MODEL, {"chat": True}),
    "flan-t5-small": (T5, {}),
}


class Recorded:
    """A model that keeps, for each episode, the loss of each prompt and target."""

    def __init__(self, model):
        self._model, self.episodes = model, []
        self.tokenizer, self.fixed_weights = model.tokenizer, model.fixed_weights

    def losses(self, prefix, requests):
        losses = self._model.losses(prefix, requests)
        pairs = [(prefix[:shared] + context, target) for shared, context, target in requests]
        self.episodes.append(dict(zip(pairs, losses, strict=True)))
        return losses


def tokens_to_read(pairs, encoder_decoder):
    """The tokens that some loss depends on. What the model can share counts once."""
    nodes = {}
    for prompt, target in pairs:
        # An encoder's view of a token depends on the whole prompt, and the decoder starts anew.
        node, read = (prompt, (None, *target)) if encoder_decoder else (None, prompt + target)
        for token in read[:-1]:
            node = nodes.setdefault((node, token), len(nodes))
    return len(nodes) + (sum(map(len, {prompt for prompt, _ in pairs})) if encoder_decoder else 0)


def load_peer(name):
    if name != T5:
        return HFLM(name, device="cpu", dtype="float32", batch_size=1)
    # lm-eval calls tie_weights(), which would put Flan-T5's embeddings in its output layer.
    model = AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
    model.config.tie_word_embeddings = False
    # By default it would cut our prompts to 512 tokens.
    return HFLM(model, backend="seq2seq", tokenizer=name, batch_size=1, max_length=1024)


def time_peer(peer, episodes):
    """Its seconds for a row, from one row of each task. It is handed tokens, and must agree."""
    expected = {}
    for losses in episodes:
        prompt, _ = list(losses)[len(losses) // 2]
        expected |= {pair: loss for pair, loss in losses.items() if pair[0] == prompt}
    requests = [(None, list(prompt), list(target)) for prompt, target in expected]
    started = time.perf_counter()
    answers = peer._loglikelihood_tokens(requests, disable_tqdm=True)
    seconds = time.perf_counter() - started
    theirs = [-total / len(pair[1]) for (total, _), pair in zip(answers, expected, strict=True)]
    torch.testing.assert_close(list(expected.values()), theirs, atol=1e-3, rtol=0)
    return seconds / len(episodes)


def main(rows_of_task=24, passes=3):
    episodes = episodes_of(TASKS, rows_of_task)
    rows = sum(len(episode.rows) for episode in episodes)
    models = {name: load(name) for name in (CHAT_MODEL, T5)}
    seconds, asked = {label: [] for label in FORMATS}, {}
    # The formats take turns, so that a machine's slow spell falls on all.
    for _ in range(passes):
        for label, (name, prompt) in FORMATS.items():
            recorded = Recorded(models[name])
            seconds[label].append(score(recorded, episodes, **prompt).seconds)
            asked[label] = recorded.episodes

    peers = {name: load_peer(name) for name in models}
    columns = ("tokens", "ms a token", "over plain", "rows/s", "lm-eval's", "over it")
    print(f"{f'{rows} rows':14}", *(f"{column:>11}" for column in columns))
    costs = {}
    for label, (name, _) in FORMATS.items():
        tokens = sum(tokens_to_read(pairs, name == T5) for pairs in asked[label])
        costs[label] = median(seconds[label]) / tokens
        ours, theirs = rows / median(seconds[label]), 1 / time_peer(peers[name], asked[label])
        figures = (1000 * costs[label], costs[label] / costs["plain"], ours, theirs, ours / theirs)
        print(f"{label:14} {tokens:11}", *(f"{figure:11.2f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
