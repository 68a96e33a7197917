"""Hydra's launcher plugins, as the workflows' `Launcher`."""
