"""Training steps a second on table tasks, against steps padded to 1,024 with full logits."""

import copy
import time

import torch

from scoring_work import PYTHIA, data_folder, load
from shotcaller.data.settings import SuiteSettings, TrainDataSettings
from shotcaller.data.suites import load_suite
from shotcaller.data.training_data import open_training_data
from shotcaller.learners.lm.module import episode_loss
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings
from shotcaller.learners.lm.training_data import EpochSamples, collate

STEPS = 30


def our_loss(model, sample):
    return episode_loss(model, collate([sample]))


def padded_loss(model, sample):
    tokens = torch.tensor([sample.tokens + (0,) * (1024 - len(sample.tokens))])
    labels = torch.full_like(tokens, -100)
    labels[0, sample.scored] = tokens[0, sample.scored]
    return model(input_ids=tokens, labels=labels, use_cache=False).loss


def main():
    model = load(PYTHIA)
    source = TrainDataSettings(
        "tables", data_folder() / "tables" / "software_docs", max_tasks=50, max_rows=10
    )
    tasks = open_training_data(source, load_suite(SuiteSettings())).sample(0).tasks
    samples = EpochSamples(tasks, PromptBuilder(model.tokenizer, PromptSettings()), "query", 0, 0)

    sides = {loss: copy.deepcopy(model.module).train() for loss in (our_loss, padded_loss)}
    optimizers = {
        loss: torch.optim.Adam(module.parameters(), lr=2e-5, fused=True)
        for loss, module in sides.items()
    }
    seconds, gap = dict.fromkeys(sides, 0.0), 0.0
    for step in range(STEPS):
        sides[padded_loss].load_state_dict(sides[our_loss].state_dict())
        values = []
        for loss, module in sides.items():
            started = time.perf_counter()
            optimizers[loss].zero_grad()
            value = loss(module, samples[step])
            value.backward()
            torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0, foreach=True)
            optimizers[loss].step()
            seconds[loss] += time.perf_counter() - started
            values.append(value.item())
        gap = max(gap, abs(values[0] - values[1]))

    tokens = sum(len(samples[step].tokens) for step in range(STEPS)) / STEPS
    ours, padded = (STEPS / total for total in seconds.values())
    print(
        f"{tokens:.0f} tokens a step: {ours:.1f} steps/s, padded {padded:.2f}: {ours / padded:.1f}x"
    )
    print(f"The largest difference in loss, from the same weights: {gap:.1e}")


if __name__ == "__main__":
    main()
