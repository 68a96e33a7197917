"""What the report adds to a selection among somebody else's 2,000 runs of 200 metrics."""

import tempfile
import time
from pathlib import Path

from reading_runs import fill
from shotcaller.commands.main import main as shotcaller
from shotcaller.store.settings import TrackingSettings
from shotcaller.store.store import Store
from shotcaller.study.reports import write_report
from shotcaller.study.saved import latest_selection, load_selection


def main():
    with tempfile.TemporaryDirectory() as folder:
        store, out = Store(TrackingSettings(folder)), Path(folder, "out")
        fill(store.location.database, store.experiment_id)
        words = ["selector.metric=m0", "selector.group_by=[model]", "selector.pair_by=[fold]"]
        started = time.perf_counter()
        shotcaller(["select", f"tracking.uri={folder}", f"out={out}", *words])
        whole = time.perf_counter() - started

        selection = load_selection(store, latest_selection(store)[0])
        started = time.perf_counter()
        write_report(store, selection, out)
        report = time.perf_counter() - started
        size = (out / "report.html").stat().st_size / 1e6
    print(
        f"select: {whole:.1f} s. Its report: {report:.1f} s ({report / whole:.0%}), {size:.1f} MB"
    )


if __name__ == "__main__":
    main()
