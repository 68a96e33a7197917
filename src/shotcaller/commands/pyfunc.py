"""An exported model as MLflow's `pyfunc` calls it. Exported folders name this module's class."""

from collections.abc import Iterable, Mapping
from threading import Lock
from typing import Any

import pandas as pd

from shotcaller.commands.predictor import Predictor
from shotcaller.errors import ShotcallerError
from shotcaller.plugins import load_plugins


class ServedPredictor:
    """`config` is MLflow's `model_config`: `plugins`, and any settings of `Predictor`."""

    def __init__(self, folder: str, config: Mapping[str, Any] | None = None) -> None:
        settings = dict(config or {})
        load_plugins(settings.pop("plugins", ()))
        self._predictor = Predictor(folder, **settings)
        self._turn = Lock()  # a server answers in threads, and a loaded model has state

    def predict(self, rows: pd.DataFrame, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """A `prediction` and a `confidence` for each row, under the rows' own index."""
        given = params or {}
        inputs, outputs = (given.get(f"demonstration_{part}", ()) for part in ("inputs", "outputs"))
        if len(inputs) != len(outputs):
            raise ShotcallerError(
                f"there are {len(outputs)} demonstration_outputs for {len(inputs)} "
                "demonstration_inputs: give one for each"
            )
        options = None
        if "options" in rows:  # which a row may lack
            options = [its if isinstance(its, Iterable) else () for its in rows["options"]]
        demonstrations = list(zip(inputs, outputs, strict=True))
        with self._turn:
            answers = self._predictor.predict_with_confidence(rows, demonstrations, options)
        return pd.DataFrame(answers, rows.index, ["prediction", "confidence"])
