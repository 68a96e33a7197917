"""An exported folder as an MLflow model, and MLflow's registry."""

import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from platform import python_version

import yaml
from mlflow.exceptions import MlflowException
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import Array, ColSpec, DataType, ParamSchema, ParamSpec, Schema

from shotcaller.hashing import digest, file_sha256
from shotcaller.store.artifacts import LocalArtifacts
from shotcaller.store.client import explained
from shotcaller.store.records import LoggedRun
from shotcaller.store.store import Store

CODE_FOLDER = "code"
LOADER = "shotcaller_model"  # a module in that folder
DEMONSTRATION_PARAMS = ("demonstration_inputs", "demonstration_outputs")


def mlflow_files(
    run: LoggedRun,
    columns: Sequence[str],
    takes_options: bool,
    takes_demonstrations: bool,
    requirements: Sequence[str],
    plugins: Sequence[str],
) -> dict[str, str]:
    """By name, the texts that make a folder an MLflow model. They are the same at every export.

    The model reads the text `columns`, and imports the modules `plugins` when it is loaded.
    """
    # Beside a column of lists, MLflow takes {"input": [...]} for a single row.
    options = [ColSpec(Array(DataType.string), "options", required=False)] * takes_options
    params = [ParamSpec(name, "string", [], (-1,)) for name in DEMONSTRATION_PARAMS]
    signature = ModelSignature(
        Schema([*(ColSpec("string", name) for name in columns), *options]),
        Schema([ColSpec("string", "prediction"), ColSpec("double", "confidence", required=False)]),
        *[ParamSchema(params)] * takes_demonstrations,
    )
    ended = datetime.fromtimestamp(run.ended / 1000, UTC).replace(tzinfo=None)
    model = Model(run_id=run.id, utc_time_created=ended, signature=signature, model_uuid=None)
    model.add_flavor(
        "python_function",
        loader_module=LOADER,
        code=CODE_FOLDER,
        python_version=python_version(),
        env={"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
        **({"config": {"plugins": list(plugins)}} if plugins else {}),
    )
    conda = [f"python={python_version()}", "pip", {"pip": list(requirements)}]
    virtualenv = {"build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]}
    return {
        "MLmodel": model.to_yaml(),
        "requirements.txt": "".join(f"{line}\n" for line in requirements),
        "python_env.yaml": yaml.safe_dump({"python": python_version(), **virtualenv}),
        "conda.yaml": yaml.safe_dump({"channels": ["conda-forge"], "dependencies": conda}),
    }


def register(store: Store, run_id: str, name: str, folder: Path, files: Sequence[str]) -> str:
    """Keeps those files of the folder with the run, and adds them to the registry as a version.

    Returns its number. Files that are a version of that name already get no second one.
    """
    store.location.require_writable()
    place = f"exports/{digest({file: file_sha256(folder / file) for file in files})[:12]}"
    client, artifacts = store.client, store.artifacts(run_id)
    with explained(store.location, f"the folder is whole, so check register={name}"):
        try:
            client.create_registered_model(name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
        with artifacts.writing(place) as copy:
            for file in files:
                (copy / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / file, copy / file)
        source = f"{client.get_run(run_id).info.artifact_uri}/{place}"
        if isinstance(artifacts, LocalArtifacts) and store.location.database:
            source = (artifacts.root / place).as_uri()  # the store may have moved since the run
        versions = client.search_model_versions(f"run_id = '{run_id}'")
        same = (one for one in versions if (one.name, one.source) == (name, source))
        return str((next(same, None) or client.create_model_version(name, source, run_id)).version)
