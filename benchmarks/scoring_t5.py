"""`shotcaller eval` of flan-t5-small on Banking77's 77 options, beside plain transformers.

The prompt lists the labels, as the default field's does. The peer encodes a prompt once and decodes
its options as one batch. It scores a few of the rows, with the model loaded, and its losses must
agree within 0.001. Arithmetic is useful if some loss depends on it, and what the options of a row
begin with counts once.

Two arguments give a smaller trial: the rows for the command, and the rows for the peer.
"""

import csv
import sys
import time

import torch
from torch.nn.functional import cross_entropy
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from scoring_work import TimedEval, data_folder

MODEL = "google/flan-t5-small"


def useful_flops(config, prompt, targets):
    """Of one row, whose prompt has so many tokens."""
    width, inner = config.d_model, config.num_heads * config.d_kv
    projection, mlp = 2 * width * inner, 6 * width * config.d_ff
    total = config.num_layers * prompt * (4 * projection + mlp + 4 * inner * prompt)
    total += config.num_decoder_layers * prompt * 2 * projection
    for start in {tuple(target[:end]) for target in targets for end in range(len(target))}:
        layer = 6 * projection + mlp + 4 * inner * (prompt + len(start) + 1)
        total += config.num_decoder_layers * layer + 2 * width * config.vocab_size
    return total


@torch.no_grad()
def plain_losses(model, prompt, targets):
    hidden = model.get_encoder()(torch.tensor([prompt])).last_hidden_state
    longest = max(map(len, targets))
    labels = torch.tensor([target + [-100] * (longest - len(target)) for target in targets])
    encoded = (hidden.expand(len(targets), -1, -1),)
    starts = model.prepare_decoder_input_ids_from_labels(labels)
    logits = model(encoder_outputs=encoded, decoder_input_ids=starts, use_cache=False).logits
    losses = cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
    return (losses.view_as(labels).sum(dim=1) / (labels >= 0).sum(dim=1)).tolist()


def main(rows=200, peer_rows=5):
    file = data_folder() / "classification/banking77_10shot.csv"
    labels = sorted({row["label"] for row in csv.DictReader(file.read_text().splitlines())})
    template = f"{{input}}\n\nWhich of these fits best: {', '.join(labels)}?"
    words = ["model=flan-t5-small", "suite=single", f"suite.root={file}", f"eval.max_rows={rows}"]
    command = TimedEval(*words, "prompt.k=0", f'prompt.template="{template}"')

    tokenizer, ours = AutoTokenizer.from_pretrained(MODEL), command.predictions
    model = AutoModelForSeq2SeqLM.from_pretrained(MODEL, dtype=torch.float32)
    prompts = tokenizer([template.format(input=row["input"]) for row in ours]).input_ids
    targets = tokenizer(ours[0]["options"], add_special_tokens=False).input_ids
    started = time.perf_counter()
    theirs = [plain_losses(model, prompt, targets) for prompt in prompts[:peer_rows]]
    rate = peer_rows / (time.perf_counter() - started)
    expected = [row["losses"] for row in ours[:peer_rows]]
    torch.testing.assert_close(expected, theirs, atol=1e-3, rtol=0)
    print(f"Plain transformers: {rate:.2f} rows/s")
    flops = sum(useful_flops(model.config, len(prompt), targets) for prompt in prompts)
    command.report(flops, "plain transformers", rate)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
