from types import SimpleNamespace

import pytest
import torch
import transformers as hf

from shotcaller.errors import ShotcallerError
from shotcaller.prompts import PromptBuilder, PromptSettings
from shotcaller.tasks.records import Example, TrainTask
from shotcaller.training.callbacks import DevCallback, StepCallback
from shotcaller.training.data import EpisodeData, EpochSamples, collate
from shotcaller.training.fitting import fit
from shotcaller.training.module import episode_loss
from shotcaller.training.settings import OptimSettings, TrainerSettings

TASKS = [
    TrainTask(name, [Example(f"{name}{row}" + "." * row, f"={name}{row}") for row in range(size)])
    for name, size in (("a", 6), ("b", 3), ("c", 1))
]
LETTERS = SimpleNamespace(start=(), end=0, encode=lambda text: tuple(text.encode()))


def samples(loss_on="query", seed=0, epoch=0, **prompt):
    builder = PromptBuilder(LETTERS, PromptSettings(**prompt))
    dataset = EpochSamples(TASKS, builder, loss_on, seed, epoch)
    return [dataset[index] for index in range(len(dataset))]


def text(sample, positions=None):
    return bytes(sample.tokens[at] for at in positions or range(len(sample.tokens))).decode()


def small_model():
    torch.manual_seed(0)
    config = hf.GPT2Config(
        vocab_size=128, n_embd=32, n_layer=2, n_head=2, eos_token_id=0, bos_token_id=0
    )
    return hf.GPT2LMHeadModel(config).eval()


def train(callbacks=(), lr=3e-3, epochs=3, seed=0, bf16=False, **optim):
    model = SimpleNamespace(module=small_model(), bf16=bf16)
    data = EpisodeData(TASKS, PromptBuilder(LETTERS, PromptSettings(k=2)), TrainerSettings(), seed)
    losses = []
    steps = StepCallback(lambda step, loss: losses.append((step, loss)))
    fit(model, data, OptimSettings(lr, **optim), epochs, seed, [steps, *callbacks])
    return model.module, losses


def test_every_row_is_the_query_once_after_other_rows_of_its_task():
    queries = []
    for sample in samples(k=4):
        shown = text(sample).split("\n\n\n")
        task = shown[-1][0]
        assert len(set(shown)) == len(shown) == {"a": 5, "b": 3, "c": 1}[task]
        assert {example[0] for example in shown} == {task}
        queries.append(text(sample, sample.scored))
    assert sorted(queries) == [f"\n{row.output}" for task in TASKS for row in task.rows]


def test_episodes_follow_the_seed_and_the_epoch():
    assert samples() == samples()
    assert samples() != samples(seed=1)
    assert samples() != samples(epoch=1)


@pytest.mark.parametrize("overflow", ["drop_demos", "cut_left"])
@pytest.mark.parametrize("window", [14, 33, 1024])
def test_the_ablation_scores_the_output_of_every_whole_example(overflow, window):
    for sample in samples("all_outputs", window=window, overflow=overflow):
        shown = [part for part in text(sample).split("\n\n\n") if part]
        outputs = ["\n" + part.rpartition("\n")[2] for part in shown]
        # Under cut_left, the first example may have lost its start.
        choices = [outputs, outputs[1:]] if overflow == "cut_left" else [outputs]
        assert text(sample, sample.scored) in ["".join(choice) for choice in choices]


@pytest.mark.parametrize("loss_on", ["query", "all_outputs"])
def test_loss_and_gradients_equal_padded_passes_with_full_logits(loss_on):
    batch, ours, plain = samples(loss_on)[:4], small_model(), small_model()
    loss = episode_loss(ours, collate(batch))
    expected = 0
    for tokens, scored in batch:
        padded = torch.tensor([tokens + (0,) * (128 - len(tokens))])
        labels = torch.full_like(padded, -100)
        labels[0, scored] = padded[0, scored]
        expected += plain(input_ids=padded, labels=labels).loss / len(batch)
    (loss + expected).backward()
    assert loss.item() == pytest.approx(expected.item(), abs=1e-5)
    for mine, theirs in zip(ours.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, theirs.grad, atol=1e-5, rtol=1e-4)
    assert collate(batch).input_ids.shape[1] == max(len(sample.tokens) for sample in batch) - 1


def test_fitting_equals_a_plain_adam_loop_with_dropout_and_clipping():
    trained, _ = train(epochs=2)
    plain = small_model().train()
    optimizer = torch.optim.Adam(plain.parameters(), lr=3e-3)
    torch.manual_seed(0)
    for epoch in range(2):
        for sample in samples(epoch=epoch, k=2):
            optimizer.zero_grad()
            episode_loss(plain, collate([sample])).backward()
            torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
            optimizer.step()
    torch.testing.assert_close(trained.lm_head.weight, plain.lm_head.weight, atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{}, {"bf16": True}, {"schedule": "linear", "warmup_steps": 3}])
def test_it_learns(options):
    _, losses = train(**options)
    assert [step for step, _ in losses] == [10, 20, 30]
    assert losses[-1][1] < losses[0][1] - 0.5


def test_the_best_epoch_is_kept_and_the_baseline_cannot_be_it():
    means, scored, kept = [0.9, 0.2, 0.5, 0.5, 0.3], [], []

    def score(epoch):
        scored.append(epoch)
        return SimpleNamespace(mean=means[epoch])

    dev = DevCallback(score, keep=lambda: kept.append(scored[-1]))
    train([dev], epochs=4)
    assert (scored, kept, dev.best[0]) == ([0, 1, 2, 3, 4], [1, 2], 2)


def test_a_diverging_loss_stops_the_run():
    with pytest.raises(ShotcallerError, match=r"loss became .* lower optim\.lr"):
        train(lr=1e30)
