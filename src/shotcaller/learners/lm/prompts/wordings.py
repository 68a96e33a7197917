"""One task's instruction, template and label words, as text."""

from collections.abc import Mapping, Sequence

from shotcaller.data.files.columns import parse_template
from shotcaller.data.files.record import column_text
from shotcaller.data.records import Example
from shotcaller.errors import ShotcallerError

INPUT = "input"
_BARE = (("", INPUT),)


class Wording:
    """Words a task's rows. A template of None leaves each input as it is."""

    def __init__(self, instruction: str, template: str | None, labels: Mapping[str, str]) -> None:
        if "{input}" in instruction:
            raise ShotcallerError(
                "prompt.instruction is written once, so it cannot hold {input}: use prompt.template"
            )
        self.instruction = instruction
        self._parts = _BARE if template is None else parse_template(template)
        names = [name for _, name in self._parts if name is not None]
        if not names or not all(names):
            raise ShotcallerError(
                f"prompt.template={template!r} does not say where the input goes: write {{input}} "
                "there. On the command line, quote a template in which no space follows a comma"
            )
        self.placeholders = tuple(dict.fromkeys(names))
        self.columns = tuple(name for name in self.placeholders if name != INPUT)
        self._words = {label_key(label): word for label, word in labels.items()}
        for label, word in labels.items():
            if not word.strip():
                raise ShotcallerError(f"prompt.labels has no word for {label!r}: give it one")
        self.words(list(labels))

    @property
    def is_bare(self) -> bool:
        """Whether the template adds nothing to an input."""
        return self._parts == _BARE

    def column_values(self, row: Example) -> dict[str, str]:
        """The text of each column of the row's file that the template reads."""
        values = {}
        for name in self.columns:
            try:
                values[name] = column_text(row, name)
            except ShotcallerError as error:
                cause = error if row.columns else "the rows have no columns of a file."
                raise ShotcallerError(
                    f"prompt.template cannot fill {{{name}}}: {cause} "
                    "Use {input} or a column, and double a brace that is text."
                ) from None
        return values

    def fill(self, values: Mapping[str, str]) -> str:
        """The template, with a value for each of its placeholders."""
        return "".join(text if name is None else text + values[name] for text, name in self._parts)

    def words(self, labels: Sequence[str]) -> Sequence[str]:
        """The word for each label, which is the label itself unless it was given another."""
        if not self._words:
            return labels
        words = [self._words.get(label_key(label), label) for label in labels]
        label_of: dict[str, str] = {}
        for label, word in zip(labels, words, strict=True):
            other = label_of.setdefault(word.strip(), label)
            if label_key(other) != label_key(label):
                raise ShotcallerError(
                    f"prompt.labels leaves the labels {other!r} and {label!r} with one word, "
                    f"{word!r}: give each its own"
                )
        return words


def label_key(label: str) -> str:
    """Labels match without their outer spaces, and true and false in any case."""
    key = label.strip()
    return key.lower() if key.lower() in ("true", "false") else key
