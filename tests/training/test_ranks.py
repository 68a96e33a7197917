import multiprocessing
import os
import socket

import pytest
import torch

from shotcaller.errors import DivergedError
from shotcaller.learners.lm.evaluator import Evaluator
from shotcaller.learners.settings import ModelSettings
from shotcaller.learners.tuning import ranks
from shotcaller.runs import one_run
from shotcaller.runs.planner import Planner
from shotcaller.store import schema

pytestmark = pytest.mark.slow


def on_ranks(count, work):
    """What `work` returns or raises in each of some joined processes."""
    context = multiprocessing.get_context("fork")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def be(rank, pipe):
        os.environ.update(RANK=str(rank), WORLD_SIZE=str(count), MASTER_PORT=str(port))
        try:
            with ranks.process_group(ModelSettings(device="cpu")):
                value = work()
        except BaseException as error:
            value = f"{type(error).__name__}: {error}"
        pipe.send(value)

    pipes = [context.Pipe() for _ in range(count)]
    children = [context.Process(target=be, args=(rank, pipes[rank][1])) for rank in range(count)]
    for child in children:
        child.start()
    try:
        return [pipe.recv() if pipe.poll(120) else "hung" for pipe, _ in pipes]
    finally:
        for child in children:
            child.kill()
            child.join()


@pytest.mark.parametrize(
    ("t5", "trainer"),
    [(False, {}), (False, {"accumulate_grad_batches": 2}), (False, {"lora_rank": 2}), (True, {})],
)
def test_two_ranks_train_as_one_does(plan_of, log_of, tiny_t5, t5, trainer):
    model = tiny_t5() if t5 else None
    # Five rows leave the second rank without one in the last batch.
    alone, shared = (plan_of(0, 1e-3, model, batch_size=2, devices=n, **trainer) for n in (1, 2))
    assert (alone.fingerprint, alone.name) == (shared.fingerprint, shared.name)
    one, two = log_of("one"), log_of("two")
    one_run.train(Planner(), alone, one)
    assert on_ranks(2, lambda: one_run.train(Planner(), shared, two)) == [None, None]
    assert two.history() == {
        key: pytest.approx(values, abs=1e-5) for key, values in one.history().items()
    }
    torch.testing.assert_close(two.weights(), one.weights(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("count", [2, 5])
def test_ranks_share_out_the_episodes_and_score_as_one_does(plan_of, log_of, monkeypatch, count):
    plan, one, many = plan_of(), log_of("one"), log_of("many")
    one_run.score_test(Planner(), plan, one, None)
    predict, own = Evaluator._predict_episode, []

    def spy(self, episode):
        own.append((episode.task.name, episode.demo_seed))
        return predict(self, episode)

    def share():
        one_run.score_test(Planner(), plan, many, None)
        return own

    monkeypatch.setattr(Evaluator, "_predict_episode", spy)
    shares = on_ranks(count, share)
    assert [len(share) for share in shares] == {2: [2, 2], 5: [1, 1, 1, 1, 0]}[count]
    assert many.outcome() == one.outcome()


@pytest.mark.parametrize("count", [2, 3])
def test_ranks_resume_to_the_same_bits(plan_of, log_of, count):
    plan = plan_of(batch_size=count, devices=count, gradient_checkpointing=True)

    def train(name, lives=-1):
        return on_ranks(count, lambda: one_run.train(Planner(), plan, log_of(name, lives)))

    assert train("calm") == [None] * count
    assert train("run", lives=4)[0] == "Killed: "
    assert log_of("run").tag(schema.RESUME_EPOCH) == "1"
    assert train("run") == [None] * count
    assert log_of("run").history() == log_of("calm").history()
    assert log_of("run").outcome() == log_of("calm").outcome()


def test_one_device_finishes_what_two_began(plan_of, log_of):
    alone, shared = (plan_of(0, 1e-3, batch_size=2, devices=n) for n in (1, 2))
    on_ranks(2, lambda: one_run.train(Planner(), shared, log_of("run", lives=4)))
    assert log_of("run").tag(schema.RESUME_EPOCH) == "1"
    for name in ("run", "calm"):
        one_run.train(Planner(), alone, log_of(name))
    assert log_of("run").history() == {
        key: pytest.approx(values, abs=1e-5) for key, values in log_of("calm").history().items()
    }


def test_every_rank_names_a_diverging_loss(plan_of, log_of):
    plan = plan_of(lr=1e30, batch_size=2, devices=2)
    first, second = on_ranks(2, lambda: one_run.train(Planner(), plan, log_of("run")))
    assert first == second
    assert first.startswith(f"{DivergedError.__name__}: the training loss became nan")
