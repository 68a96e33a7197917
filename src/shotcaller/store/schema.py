"""The names under which things are stored. These are a promise: see docs/tracking.md.

The tags of a run, each after `shotcaller.`:

    format              1. A run of a later format is refused.
    kind                train, eval or slices; or sweep or selection, the parent of other runs.
    candidate, swept    The candidate's name, and the overrides that tell a sweep's runs apart.
    learner             Its `model.kind`. Without this tag, it is lm.
    fitted              It stored a model. Without this tag, it did so if its best epoch is above 0.
    complete            Written last. Without it, a run has no score.
    failure, lost       Why the run failed or was killed, and that its candidate was not the cause.
    refit               Its model learned from all rows outside Test, for so many epochs. Its Dev
                        scores are those of an earlier fit on the same draw.
    recipe, checkpoint, dev_suite, fingerprint, measurement
                        The hashes of runs/plan.py.
    weights, training_data, influence.*
                        The parts of the recipe.
    dev_rules, test_rules
                        The scoring rules that were used in a version above their first.
    checkpoint_from     The run whose checkpoint this one took over, to score Dev by newer rules.
    test_of             On an eval run: the run whose checkpoint it scored on other Test settings.
    findings.*          The findings about an episode's tasks and predictions, one to a line.
    fresh_overlap       The share of rows that a trained run's two Dev episodes have in common.
    device, precision, shared_prefix, model_commit
                        How it was scored, and the Hub's commit of the start weights.
    missing_tasks, warnings, suite.*, train_data.*
                        What was left out or warned of, and where the data came from.
    seconds, seconds.N  The time up to its Dev score, and up to the end of epoch N.
    ms_per_row, bytes   Its model's time to score a row, and its size, if a selection measured them.
    input_tokens, output_tokens, spent
                        A served model's tokens for one Dev row, and what it newly charged for all.
    unanswered          The share of its Dev replies that gave no answer.
    tested_after        The selection whose verdict stood when `report score_test=true` scored it.
    resume_epoch        The epoch from which an unfinished run would continue.
    work, launch        What its lease is held on, and the launch that last worked on it.
    weights_removed     Its checkpoint was deleted to save disk.
    slicing, slice_rows, slices_per_run, slice_failure
                        On slices: a hash that is equal where they can be compared, their size,
                        and the last failure.
    has_rows            On a function's run: rows.json has what each row did to its score.
    standing            On a live selection: where it stands, until it has a verdict.
    best, best_run_id, stop_reason, verdict, metric, runs_used.N, policy_version
                        On a selection: its verdict, and what that rests on.

Without the prefix, `sha256.PATH` is an artifact's hash, and `version.NAME` a library's version.
The experiment has a lease tag for each run under way, and `artifacts_beside_database` if the runs'
files lie in artifacts/RUN_ID/artifacts next to the SQLite file.

Beyond the artifacts that the manual lists, resume/epoch-N holds an unfinished run's state, and
episodes/test.json the Test episodes that a checkpoint has been scored on. The files in slices/ have
what each row did to a slice's score, by the slice's number. A selection's
runs_seen.json has the runs that were finished when it began, which tells when it is out of date.
A selection's metrics are `selection/` and confidence, runs_launched, runs_reused, test_mean or
test_worst. An untuned run scores only the fresh Dev episode, and logs that as every Dev metric.
"""

import hashlib
import os
import posixpath
import re

from shotcaller import learners

FORMAT_VERSION = 1

FORMAT = "shotcaller.format"
VERSION = "version.shotcaller"
KIND = "shotcaller.kind"
CANDIDATE = "shotcaller.candidate"
FINGERPRINT = "shotcaller.fingerprint"
RECIPE = "shotcaller.recipe"
CHECKPOINT = "shotcaller.checkpoint"
CHECKPOINT_FROM = "shotcaller.checkpoint_from"
TRAINING_DATA = "shotcaller.training_data"
INFLUENCE = "shotcaller.influence."
MEASUREMENT = "shotcaller.measurement"
TEST_OF = "shotcaller.test_of"
TESTED_AFTER = "shotcaller.tested_after"
POLICY_VERSION = "shotcaller.policy_version"
DEV_RULES = "shotcaller.dev_rules"
TEST_RULES = "shotcaller.test_rules"
DEV_SUITE = "shotcaller.dev_suite"
LEARNER = "shotcaller.learner"
FITTED = "shotcaller.fitted"
WEIGHTS = "shotcaller.weights"
WEIGHTS_WITHOUT_STRAYS = "shotcaller.weights_without_strays"  # the first release hashed those too
MODEL_COMMIT = "shotcaller.model_commit"
MISSING_TASKS = "shotcaller.missing_tasks"
PRECISION = "shotcaller.precision"
SHARED_PREFIX = "shotcaller.shared_prefix"
FRESH_OVERLAP = "shotcaller.fresh_overlap"
FINDINGS = "shotcaller.findings."  # and the episode: dev, dev_fresh or test
SHOTS = "shotcaller.suite.shots"
HELD_OUT = "shotcaller.suite.held_out"
DEV_PART = "shotcaller.suite.dev_part"
COMPLETE = "shotcaller.complete"
FAILURE = "shotcaller.failure"
LOST = "shotcaller.lost"
REFIT = "shotcaller.refit"
WORK = "shotcaller.work"
LAUNCH = "shotcaller.launch"
SWEPT = "shotcaller.swept"
RESUME_EPOCH = "shotcaller.resume_epoch"
SECONDS = "shotcaller.seconds"
MS_PER_ROW = "shotcaller.ms_per_row"
BYTES = "shotcaller.bytes"
TOKENS = ("shotcaller.input_tokens", "shotcaller.output_tokens")
SPENT = "shotcaller.spent"
UNANSWERED = "shotcaller.unanswered"
FOOTPRINT = (MS_PER_ROW, BYTES, UNANSWERED, *TOKENS)
SLICING = "shotcaller.slicing"
SLICE_ROWS = "shotcaller.slice_rows"
SLICES_PER_RUN = "shotcaller.slices_per_run"
SLICE_FAILURE = "shotcaller.slice_failure"
HAS_ROWS = "shotcaller.has_rows"
WEIGHTS_REMOVED = "shotcaller.weights_removed"
# Of a selection.
BEST = "shotcaller.best"
BEST_RUN = "shotcaller.best_run_id"
STOP_REASON = "shotcaller.stop_reason"
STANDING = "shotcaller.standing"  # in words, until it has a verdict
# MLflow's own.
PARENT = "mlflow.parentRunId"
NOTE = "mlflow.note.content"

SLICES = "slices"  # the kind of a run that holds a candidate's slices

# Tags of the experiment.
LEASE = "shotcaller.lease."
PORTABLE = "shotcaller.artifacts_beside_database"

BEST_EPOCH = "best/epoch"
BEST_DEV = "best/dev_mean"
FRESH_DEV = "best/dev_fresh"
DEV_MEAN = "dev/mean"
TEST_MEAN = "test/mean"
TEST_WORST = "test/worst"
SUMMARY_METRICS = (BEST_EPOCH, BEST_DEV, FRESH_DEV, DEV_MEAN, TEST_MEAN, TEST_WORST)
SLICE_SCORE = "slice/score"
SLICE_SECONDS = "slice/seconds"

CONFIG_FILE = "config.yaml"
CHECKPOINT_FOLDER = learners.MODEL_FOLDER
RESUME_FOLDER = learners.RESUME_FOLDER
REPORT_FOLDER = "report"
SLICES_FOLDER = "slices"
ROWS_FILE = "rows.json"
LOG_FILE = "log.txt"
TEST_EPISODES_FILE = "episodes/test.json"
TRAINING_TASKS_FILE = "training_tasks.json"

_REFUSED = re.compile(r"[^\w./ -]" if os.name == "nt" else r"[^\w./ :-]")
_LONGEST_NAME = 200


def seconds_tag(epoch: int) -> str:
    """The tag with what a run had cost by the end of an epoch."""
    return f"{SECONDS}.{epoch}"


def metric_name(prefix: str, name: str) -> str:
    """`prefix/name`. What MLflow would refuse is replaced, with a hash to keep names apart."""
    whole = f"{prefix}/{name}"
    if (
        len(name) <= _LONGEST_NAME
        and not _REFUSED.search(name)
        and posixpath.normpath(whole) == whole
    ):
        return whole
    readable = _REFUSED.sub("_", name).replace("/", "_")[:_LONGEST_NAME]
    return f"{prefix}/{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
