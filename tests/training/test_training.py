import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import transformers as hf
from pytorch_lightning import Callback

from shotcaller.data.records import Example, TrainTask
from shotcaller.errors import ShotcallerError
from shotcaller.hashing import seeded_rng
from shotcaller.learners.lm.lora import base_weights, merged_weights
from shotcaller.learners.lm.module import EpisodeTuning, episode_loss
from shotcaller.learners.lm.prompts import PromptBuilder, PromptSettings
from shotcaller.learners.lm.prompts.records import Characters
from shotcaller.learners.lm.training_data import EpisodeData, EpochSamples, collate
from shotcaller.learners.settings import OptimSettings, TrainerSettings
from shotcaller.learners.tuning.callbacks import CommitCallback, DevCallback, StepCallback
from shotcaller.learners.tuning.fitting import fit

TASKS = [
    TrainTask(name, [Example(f"{name}{row}" + "." * row, f"={name}{row}") for row in range(size)])
    for name, size in (("a", 6), ("b", 3), ("c", 1))
]
ADAM = OptimSettings(3e-3)
LETTERS = Characters()


def samples(loss_on="query", seed=0, epoch=0, **prompt):
    builder = PromptBuilder(LETTERS, PromptSettings(**prompt))
    dataset = EpochSamples(TASKS, builder, loss_on, seed, epoch)
    return [dataset[index] for index in range(len(dataset))]


def text(sample, positions=None):
    return bytes(sample.tokens[at] for at in positions or range(len(sample.tokens))).decode()


def small_model(dropout=0.1):
    torch.manual_seed(0)
    rates = dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], dropout)
    config = hf.GPT2Config(
        vocab_size=128, n_embd=32, n_layer=2, n_head=2, eos_token_id=0, bos_token_id=0, **rates
    )
    return hf.GPT2LMHeadModel(config).eval()


def learner_of(module, optim=ADAM, precision="float32", **trainer):
    settings = TrainerSettings(**{"max_epochs": 3, **trainer})
    data = EpisodeData(TASKS, PromptBuilder(LETTERS, PromptSettings(k=2)), settings, seed=0)
    return EpisodeTuning(SimpleNamespace(module=module, precision=precision), optim, data), data


def train(callbacks=(), dropout=0.1, **settings):
    learner, data = learner_of(small_model(dropout), **settings)
    losses = {}
    fit(learner, data, [StepCallback(losses.__setitem__), *callbacks])
    return learner.model, losses


class Gradients(Callback):
    """Those of each step, before clipping."""

    def __init__(self):
        self.steps = []

    def on_before_optimizer_step(self, trainer, learner, optimizer):
        self.steps.append(torch.cat([p.grad.flatten() for p in learner.parameters()]))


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


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["constant", "linear"])
def test_fitting_equals_a_plain_adam_loop_with_dropout_and_clipping(schedule):
    trained, _ = train(max_epochs=2, optim=replace(ADAM, schedule=schedule, warmup_steps=3))
    plain = small_model().train()
    optimizer = torch.optim.Adam(plain.parameters(), lr=3e-3)
    rates = hf.get_scheduler(schedule.replace("constant", "constant_with_warmup"), optimizer, 3, 20)
    for epoch in range(2):
        torch.manual_seed(seeded_rng(0, "dropout", epoch, 0).integers(2**32))
        for sample in samples(epoch=epoch, k=2):
            optimizer.zero_grad()
            episode_loss(plain, collate([sample])).backward()
            torch.nn.utils.clip_grad_norm_(plain.parameters(), 1.0)
            optimizer.step()
            rates.step()
    torch.testing.assert_close(trained.lm_head.weight, plain.lm_head.weight, atol=1e-4, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "steps"),
    [
        ({}, 10),
        ({"precision": "bf16"}, 10),
        ({"optim": replace(ADAM, schedule="linear", warmup_steps=3)}, 10),
        ({"accumulate_grad_batches": 3, "optim": OptimSettings(1e-2)}, 4),
        ({"gradient_checkpointing": True}, 10),
        ({"lora_rank": 4, "optim": OptimSettings(1e-2)}, 10),
        ({"lora_rank": 4, "gradient_checkpointing": True, "precision": "bf16"}, 10),
    ],
)
def test_it_learns(options, steps):
    model, losses = train(**options)
    assert list(losses) == [steps, 2 * steps, 3 * steps]
    batch = collate(samples(k=2))
    # Adapters cannot move the output layer, which in a random model leaves them little to gain.
    gain = 0.2 if "lora_rank" in options else 1
    assert episode_loss(model.eval(), batch) < episode_loss(small_model(), batch) - gain


@pytest.mark.parametrize(
    ("precision", "dtype"), [("tf32", torch.float32), ("bf16", torch.bfloat16)]
)
def test_bf16_is_the_type_of_the_products_and_not_of_the_weights(precision, dtype):
    learner, data = learner_of(small_model(), precision=precision, max_epochs=1)
    seen = set()
    learner.model.lm_head.register_forward_hook(lambda _, args, output: seen.add(output.dtype))
    fit(learner, data, [])
    assert (seen, learner.model.dtype) == ({dtype}, torch.float32)


@pytest.mark.parametrize(("precision", "switch"), [("tf32", "tf32"), ("float32", "ieee")])
def test_tf32_is_switched_for_the_backward_pass_but_not_for_lightnings_set_up(precision, switch):
    matmul, seen = torch.backends.cuda.matmul, set()
    before = matmul.fp32_precision
    learner, data = learner_of(small_model(), precision=precision, max_epochs=1)
    learner.model.lm_head.weight.register_hook(lambda _: seen.add(matmul.fp32_precision))
    # Lightning asks this of a GPU.
    learner.setup = lambda stage: seen.add(torch.get_float32_matmul_precision())
    fit(learner, data, [])
    assert (seen, matmul.fp32_precision) == ({"highest", switch}, before)


def test_deterministic_algorithms_do_not_outlast_the_training():
    learner, data = learner_of(small_model(), max_epochs=1)
    learner.setup = lambda stage: torch.set_deterministic_debug_mode("error")  # as on a GPU
    fit(learner, data, [])
    assert not torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize(("batch_size", "batches"), [(1, 4), (2, 2), (3, 2)])
def test_accumulation_equals_the_large_batch_even_in_a_short_last_step(batch_size, batches):
    parts, whole = Gradients(), Gradients()
    common = {"dropout": 0, "max_epochs": 2, "optim": OptimSettings(1e-4, schedule="linear")}
    _, losses = train([parts], batch_size=batch_size, accumulate_grad_batches=batches, **common)
    _, expected = train([whole], batch_size=batch_size * batches, **common)
    torch.testing.assert_close(parts.steps, whole.steps, atol=1e-5, rtol=1e-4)
    assert losses == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_checkpointing_runs_each_layer_twice_for_the_same_gradients():
    def observe(checkpointing):
        learner, data = learner_of(small_model(), gradient_checkpointing=checkpointing)
        gradients, passes = Gradients(), []
        learner.model.transformer.h[0].attn.register_forward_pre_hook(lambda *_: passes.append(1))
        fit(learner, data, [gradients])
        return torch.stack(gradients.steps), len(passes)

    (gradients, passes), (expected, plain_passes) = observe(True), observe(False)
    assert torch.equal(gradients, expected)
    assert (passes, plain_passes) == (60, 30)


@pytest.mark.slow
def test_merged_adapters_are_a_plain_model_that_computes_the_same():
    adapted, _ = train(lora_rank=2)
    plain, batch = small_model(), collate(samples(k=2))
    frozen = {name.replace(".base_layer", ""): p for name, p in adapted.named_parameters()}
    merged = base_weights(adapted) | dict(merged_weights(adapted))
    assert all(torch.equal(frozen[name], p) for name, p in plain.named_parameters())
    before = episode_loss(plain, batch).item()
    plain.load_state_dict(merged)
    after = episode_loss(plain, batch).item()
    assert before > after == pytest.approx(episode_loss(adapted.eval(), batch).item(), abs=1e-5)


@pytest.mark.slow
def test_the_best_epoch_is_the_earliest_of_the_highest():
    means, standings = {1: 0.2, 2: 0.5, 3: 0.5, 4: 0.3}, []
    dev = DevCallback(lambda epoch: SimpleNamespace(mean=means[epoch]), None, None)
    train([dev, CommitCallback(dev, [], standings.append)], max_epochs=4)
    found = [(each.epoch, each.best_epoch, each.best_dev.mean) for each in standings]
    assert found == [(1, 1, 0.2), (2, 2, 0.5), (3, 2, 0.5), (4, 2, 0.5)]


def test_teardown_finds_nothing_to_copy_to_the_host(monkeypatch):
    learner, data = learner_of(small_model(), max_epochs=1)
    monkeypatch.setattr(torch.nn.Module, "cpu", lambda _: pytest.fail("the model was moved"))
    fit(learner, data, [])
    assert not learner.optimizer.state
    assert all(parameter.grad is None for parameter in learner.parameters())


def test_clipping_works_on_a_device_without_foreach_kernels(monkeypatch):
    """Apple's MPS is one."""
    expected, _ = train(max_epochs=1)
    for name in ("_has_foreach_support", "_device_has_foreach_support"):
        monkeypatch.setattr(torch.nn.utils.clip_grad, name, lambda *_: False)
    torch.testing.assert_close(train(max_epochs=1)[0].lm_head.weight, expected.lm_head.weight)


def test_a_diverging_loss_stops_the_run():
    with pytest.raises(ShotcallerError, match=r"loss became .* lower optim\.lr"):
        train(optim=OptimSettings(1e30))


def test_scoring_alone_needs_no_batch_to_split():
    assert TrainerSettings(max_epochs=0, devices=2).devices == 2


def test_lora_without_peft_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(ShotcallerError, match=r"pip install '\.\[lora\]'"):
        TrainerSettings(lora_rank=4)


def test_only_settings_that_change_the_result_make_a_new_candidate(plan_of):
    plain = plan_of(batch_size=2)
    for same in ({"devices": 2}, {"gradient_checkpointing": True}, {"lora_alpha": 1}):
        plan = plan_of(batch_size=2, **same)
        assert (plan.fingerprint, plan.name) == (plain.fingerprint, plain.name)
    others = [{"accumulate_grad_batches": 2}, {"lora_rank": 2}, {"lora_rank": 2, "lora_alpha": 1}]
    plans = [plain, *(plan_of(batch_size=2, **other) for other in others)]
    assert len({plan.fingerprint for plan in plans}) == len({plan.name for plan in plans}) == 4
