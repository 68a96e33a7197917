"""Which launcher a config asks for."""

from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigStore

from shotcaller.errors import missing_extra

# Each launcher, and the extra that installs it, which has the name of its library.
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
# Hydra's plugins declare the other launchers' settings. Ray's plugin pins old libraries, and
# conf/hydra/preset/ray.yaml has all that it would declare.
ConfigStore.instance().store("ray", {"_target_": "RayLauncher"}, group="hydra/launcher")


@dataclass(frozen=True)
class LauncherChoice:
    """A launcher's name, as in `EXTRAS`, and its settings."""

    name: str
    logs: str = field(compare=False)  # hydra.sweep.dir, which may hold the time
    options: dict[str, Any]  # hydra.launcher


def why_unavailable(name: str) -> str:
    """The message for a launcher that is not installed, or not supported."""
    if name in EXTRAS:
        return missing_extra(f"hydra/launcher={name}", EXTRAS[name])
    return f"hydra/launcher={name} is not supported: use one of {', '.join(EXTRAS)}"
