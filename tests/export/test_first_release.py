"""Changes to a real store of the first release, which has no hashes and no list of runs seen."""

import json
import zipfile

import pytest

from shotcaller.study.saved import latest_selection, load_selection, mark_if_stale
from tests.released.surface import HERE, SWEEP
from tests.report.conftest import Lab


@pytest.mark.slow
def test_a_damaged_checkpoint_is_never_used_and_the_remedy_works(shotcaller, project):
    zipfile.ZipFile(HERE / "format_1.zip").extractall(project)
    winner = json.loads((project / "expected.json").read_text())["best_run_id"]
    weights = project / f"old/artifacts/{winner}/artifacts/checkpoint/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-8])
    for words in (("export",), ("eval", f"model.run={winner}")):
        done = shotcaller(*words, "tracking.uri=old")
        assert (done.code, "model.safetensors of run" in done.err) == (1, True), done.err
        assert "tracking.reuse=false" in done.err
    assert shotcaller("select", *SWEEP, "tracking.reuse=false").code == 0
    done = shotcaller("export", "tracking.uri=old")
    assert (done.code, done.result["selection"]["out_of_date"]) == (0, None)


def test_a_selection_of_the_first_release_tells_later_runs_by_their_time(project):
    zipfile.ZipFile(HERE / "format_1.zip").extractall(project)
    lab = Lab(project / "old")
    selection, _ = latest_selection(lab.store)
    record = load_selection(lab.store, selection)
    assert mark_if_stale(lab.store, selection, record).out_of_date is None
    run_id = lab.train("later", 0, 0.5)
    lab.store.client.set_terminated(run_id, end_time=selection.ended + 1)
    assert "1 run added" in mark_if_stale(lab.store, selection, record).out_of_date
