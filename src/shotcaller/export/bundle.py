"""All that a logged run's model needs to answer elsewhere: its files, its settings and its rows."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from shotcaller.console import without_warnings
from shotcaller.data.episodes import Episode
from shotcaller.data.records import Example, Split, labels_of
from shotcaller.data.suites import Suite, load_suite
from shotcaller.errors import GoneError, ShotcallerError
from shotcaller.export.new_folder import Content
from shotcaller.learners.base import Learner
from shotcaller.learners.kinds import build_learner
from shotcaller.learners.manifest import (
    DEMONSTRATIONS_FILE,
    MANIFEST_FILE,
    Manifest,
    demonstrations_text,
)
from shotcaller.runs.lineage import Ancestor, seen_rows, seen_tasks
from shotcaller.runs.plan import dev_suite_of, episodes_of_test
from shotcaller.runs.planner import Planner
from shotcaller.runs.settings import RunSettings
from shotcaller.runs.stored_episodes import episode_keys
from shotcaller.scoring.answers import answer_end
from shotcaller.scoring.calibration import Calibration, calibration, temperature_of, tempered
from shotcaller.scoring.records import Prediction
from shotcaller.store import schema
from shotcaller.store.details import Details
from shotcaller.store.store import Store


@dataclass(frozen=True)
class Bundle:
    """A model, whose files last as long as the block that opened it.

    Attributes:
        folder: That of its weights, if it has any.
        files: All that `Predictor` reads, by name.
        demonstrations: The rows among those files.
        columns: Those that its prompt reads of a row, beside the input.
        sources: Where the rows of its one task came from, if they are still there.
        confidence: How its confidence held on the Test rows, if it has any.
    """

    learner: Learner
    folder: Path | None
    manifest: Manifest
    files: Mapping[str, Content]
    demonstrations: Sequence[Example]
    columns: Sequence[str]
    sources: Sequence[str]
    confidence: Calibration | None


@contextmanager
def open_bundle(
    store: Store,
    ancestors: Sequence[Ancestor],
    settings: RunSettings,
    tested: str | None,
    with_rows: bool,
    with_demonstrations: bool,
) -> Iterator[Bundle]:
    """The model of the first of `ancestors`, under the settings of its Test run, `tested`.

    Its demonstrations are the first set of those that Test has, or would have.
    """
    run = ancestors[0].run
    with Planner().weights(settings) as folder:
        learner = build_learner(settings, folder)
        files = dict(learner.exported_files(folder, with_rows))
        on_dev = _predictions(store, run.id, "dev_fresh") or _predictions(store, run.id, "dev")
        on_test = _predictions(store, tested, "test")
        logged = on_test or on_dev
        # The export of a run from before there were learners answers as it always did.
        has_labels = settings.suite.name == "single" and schema.LEARNER in run.tags
        labels = labels_of(Example("", "", one.options) for one in logged) if has_labels else ()
        manifest = replace(
            Manifest.of(run.id, learner, seen_tasks(store, ancestors), labels),
            seen_rows=seen_rows(store, ancestors).text(),
            input=settings.suite.files.input,
            output=settings.suite.files.output,
            options=settings.suite.files.options,
            needs_demonstrations=bool(learner.demonstrations[0]),
            temperature=1.0 if learner.is_calibrated else temperature_of(on_dev) or 1.0,
        )
        wants_rows = with_demonstrations and manifest.needs_demonstrations
        rows: Sequence[Example] = ()
        if suite := _suite_of_one_task(settings, is_needed=wants_rows):
            manifest = _with_task(manifest, suite)
            if wants_rows:
                episode = _first_episode(store, tested or run.id, suite, settings, learner)
                rows, manifest = (
                    _shown(learner, episode),
                    replace(manifest, demo_seed=episode.demo_seed),
                )
                files[DEMONSTRATIONS_FILE] = demonstrations_text(rows)
                on_test = [one for one in on_test if one.demo_seed == episode.demo_seed]
            if wants_rows or (has_labels and not logged):
                manifest = replace(manifest, labels=labels_of(suite.test[0].rows))
        as_given = (
            replace(one, probabilities=tempered(one.probabilities, manifest.temperature))
            for one in on_test
        )
        yield Bundle(
            learner,
            folder,
            manifest,
            files | {MANIFEST_FILE: manifest.text()},
            rows,
            learner.settings.prompt.wording(manifest.task or "").columns,
            [suite.single.task.source] if suite and suite.single else [],
            calibration(as_given),
        )


def _predictions(store: Store, run_id: str | None, episode: str) -> list[Prediction]:
    if run_id:
        with suppress(GoneError), store.artifact(run_id, f"predictions/{episode}.jsonl") as path:
            rows = list(map(json.loads, path.read_bytes().splitlines()))
            return TypeAdapter(list[Prediction]).validate_python(rows)
    return []


def _suite_of_one_task(settings: RunSettings, is_needed: bool) -> Suite | None:
    """The user's data, read again. Its files may be gone, unless it `is_needed`."""
    if not settings.has_own_data:
        return None
    try:
        suite = _read_quietly(settings, ("test",))
    except ShotcallerError as error:
        if is_needed:
            raise ShotcallerError(
                f"this model takes its demonstrations from the data that it was chosen on: {error}"
            ) from error
        return None
    return suite if len(suite.test) == 1 else None


def _read_quietly(settings: RunSettings, splits: Sequence[Split]) -> Suite:
    """The run has said all that there is to say about its data."""
    with without_warnings():
        return load_suite(settings.suite, splits)


def _with_task(manifest: Manifest, suite: Suite) -> Manifest:
    [task] = suite.test
    found: dict[str, Any] = {"task": task.name} if manifest.prompt.named_tasks else {}
    if (end := answer_end(task)) != "\n":
        found["answer_end"] = end
    if suite.single:
        read_by = suite.single.task.read_by
        found |= {key: getattr(read_by, key) for key in ("input", "output", "options")}
    return replace(manifest, **found)


def _first_episode(
    store: Store, run_id: str, suite: Suite, settings: RunSettings, learner: Learner
) -> Episode:
    """Of Test, if the data is as the run had it."""
    episode = episodes_of_test(suite, learner, settings.split_seed)[0]
    if scored := Details(store).json(run_id, schema.TEST_EPISODES_FILE):
        keys = [*episode_keys([episode], learner), *episode_keys([episode], learner, False)]
        is_same = not set(scored).isdisjoint(keys)
    else:
        now = (_read_quietly(settings, splits) for splits in (("dev", "test"), ("dev",), ("test",)))
        then = store.run(run_id).tags.get(schema.DEV_SUITE)
        is_same = any(dev_suite_of(settings, one) == then for one in now)
    if not is_same:
        raise ShotcallerError(
            f"{settings.suite.root or episode.task.name} has changed since run {run_id} took its "
            "demonstrations from it: put the earlier rows back, or select again"
        )
    return episode


def _shown(learner: Learner, episode: Episode) -> list[Example]:
    """The rows that it needs, with no column that its prompt does not read."""
    wording = learner.settings.prompt.wording(episode.task.name)
    return [replace(row, columns=wording.column_values(row)) for row in episode.demos]
