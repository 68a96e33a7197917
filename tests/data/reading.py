"""A user's files as a suite and a training source read them."""

from shotcaller.data.files.reading import find_origins, read_tasks, train_tasks_of


def read_eval_tasks(path, settings):
    return [scored for task in read_tasks(path, settings) for scored in task.for_evaluation()]


def read_train_tasks(path, settings):
    return train_tasks_of(find_origins(path, settings), path)
