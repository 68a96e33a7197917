"""The SQLite file of a local store, and the artifacts folder beside it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from mlflow import MlflowClient

from shotcaller.atomic import remove_drafts, written_whole
from shotcaller.interrupts import uninterrupted
from shotcaller.store import schema
from shotcaller.store.client import garbage_left_for_later
from shotcaller.store.location import sqlite_uri


def artifacts_beside(database: Path) -> Path:
    """The folder that holds a local store's artifacts."""
    return database.parent / "artifacts"


def create_database(database: Path) -> None:
    """Built under another name, because one that is killed half-built cannot be opened."""
    remove_drafts(database.parent, database.name)
    with written_whole(database) as draft, garbage_left_for_later(), uninterrupted():
        MlflowClient(sqlite_uri(draft)).search_experiments(max_results=1)


def follow_move(database: Path) -> None:
    """Tells MLflow's UI where a moved store's artifacts are. Its API cannot change that."""
    ours = "experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE key = :tag)"
    values = {"root": artifacts_beside(database).as_uri(), "tag": schema.PORTABLE}
    run_root = ":root || '/' || run_uuid || '/artifacts'"
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        connection.execute(f"UPDATE experiments SET artifact_location = :root WHERE {ours}", values)
        connection.execute(f"UPDATE runs SET artifact_uri = {run_root} WHERE {ours}", values)
