import pytest
from mlflow import MlflowClient

QUICK = [
    "debug=quick",
    "prompt.k=1",
    "optim.lr=1e-3",
    "suite.dev=[starter-news_topic,starter-answer_type]",
    "suite.test=[starter-emotion,starter-past_tense]",
    "model.device=cpu",
]


@pytest.mark.slow
def test_a_sweep_on_two_devices_logs_what_one_device_does(shotcaller, project, tiny_model):
    sweep = ["-m", "trainer.devices=1,2", "trainer.lora_rank=null,2", "trainer.batch_size=2"]
    done = shotcaller(
        "train", *sweep, *QUICK, f"model.name={tiny_model(0)}", "tracking.reuse=false"
    )
    assert done.code == 0, done.err
    client = MlflowClient(f"sqlite:///{project}/mlruns/mlflow.db")
    logged = {}
    for run in client.search_runs([client.get_experiment_by_name("debug").experiment_id]):
        id, params = run.info.run_id, run.data.params
        if "trainer.devices" in params and "test/mean" in run.data.metrics:
            logged[params["trainer.devices"], params["trainer.lora_rank"]] = [
                number
                for name in sorted(run.data.metrics)
                for point in client.get_metric_history(id, name)
                for number in (point.step, point.value)
            ]
            weights = list((project / "mlruns").glob(f"**/{id}/**/*.safetensors"))
            assert [path.parts[-2:] for path in weights] == [("checkpoint", "model.safetensors")]
    for rank in ("null", "2"):
        assert logged["2", rank] == pytest.approx(logged["1", rank], abs=1e-5)
    assert logged["1", "null"] != pytest.approx(logged["1", "2"], abs=1e-3)


def test_a_batch_that_cannot_be_split_is_refused_before_any_run(shotcaller):
    done = shotcaller("train", "-m", "trainer.devices=1,2", *QUICK)
    assert (done.code, done.result) == (1, None)
    assert "trainer.batch_size=1 cannot be split over trainer.devices=2" in done.err
