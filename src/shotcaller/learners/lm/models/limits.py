"""What a model must be, in the words that both its check and its loading use."""

from shotcaller.errors import ShotcallerError

USABLE_KINDS = "a causal language model or an encoder-decoder"


def check_window(name: str, window: int, positions: object) -> None:
    """Refuses a window beyond the model's `positions`, if it has a limit."""
    if isinstance(positions, int) and 0 < positions < window:
        raise ShotcallerError(
            f"prompt.window={window} is more than {name} can read: set prompt.window={positions}"
        )
