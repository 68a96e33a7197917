"""A served model without a command around it, and a task whose answers the mock knows."""

from shotcaller.data.episodes import Episode
from shotcaller.data.records import EvalTask, Example
from shotcaller.learners.kinds import build_learner
from shotcaller.learners.settings import LearnerSettings, ModelSettings, PromptSettings

LABELS = ("negative", "positive")
DATA = ("suite=single", "suite.root=films.csv", "eval.demo_seeds=[100]")


def rows(count, noun="film", options=LABELS):
    return [
        Example(f"{noun} number {n} was {('bad', 'good')[n % 2]}", LABELS[n % 2], options)
        for n in range(count)
    ]


def episode(count=4, k=2, asked=None, **task):
    asked, demos = asked or rows(count), rows(k, "book")
    kind = "classification" if asked[0].options else "free-form"
    task = EvalTask("films", kind, "accuracy", asked, demos, **task)
    return Episode(task, 0, tuple(demos), tuple(range(len(asked))))


def learner(url, name="big", prompt=None, **model):
    model = ModelSettings(name, "served", base_url=url, **model)
    return build_learner(LearnerSettings(model, prompt=PromptSettings(**prompt or {})), None)


def score(server, *episodes, **settings):
    return learner(server.url, **settings).load(None).score(episodes or [episode()])
