import logging

import pytest


@pytest.fixture
def on_message(monkeypatch):
    """Has `action` called once, when a command in this process first says `text`."""

    def arrange(text, action, logger="shotcaller.workers.supervisor"):
        pending = [action]

        def watch(record):
            if pending and text in record.getMessage():
                pending.pop()()
            return True

        monkeypatch.setattr(logging.getLogger(logger), "filters", [watch])

    return arrange
