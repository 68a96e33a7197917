"""Which launcher a config asks for."""

from dataclasses import dataclass, field
from typing import Any

# Each launcher, and the extra that installs it.
EXTRAS = {
    "joblib": "joblib",
    "submitit_local": "submitit",
    "submitit_slurm": "submitit",
    "ray": "ray",
}
BY_CLASS = {
    "JoblibLauncher": "joblib",
    "LocalLauncher": "submitit_local",
    "SlurmLauncher": "submitit_slurm",
    "RayLauncher": "ray",
}


@dataclass(frozen=True)
class LauncherChoice:
    name: str
    logs: str = field(compare=False)  # hydra.sweep.dir, which may hold the time
    options: dict[str, Any]  # hydra.launcher


def why_unavailable(name: str) -> str:
    if name in EXTRAS:
        return (
            f"hydra/launcher={name} needs the {EXTRAS[name]} extra: "
            f"run pip install '.[{EXTRAS[name]}]' in Shotcaller's folder"
        )
    return f"hydra/launcher={name} is not supported: use one of {', '.join(EXTRAS)}"
