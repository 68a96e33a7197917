"""The slices that a command would score."""

from shotcaller.commands.config.composing import Composer
from shotcaller.commands.config.inheriting import run_settings
from shotcaller.runs.planner import Planner
from shotcaller.runs.slicing import Slicer


def suite_and_slicer(*words):
    with Composer("config") as composer:
        [point] = composer.sweep(words)
    plan = Planner().training(run_settings("select", point))
    return plan.suite, Slicer(plan.suite, plan.settings)
