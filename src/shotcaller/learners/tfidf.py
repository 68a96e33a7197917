"""The learner of word and character features."""

from collections.abc import Sequence
from pathlib import Path

from shotcaller.learners.classifier import Classifier, ClassifierLearner


class TfidfLearner(ClassifierLearner):
    """TF-IDF and a linear model. It has no settings, and needs neither torch nor a download."""

    fitted_files = ("tfidf.json", "tfidf.safetensors")

    @classmethod
    def imports(cls, fits: bool) -> tuple[str, ...]:
        return (f"{__name__}_model",)

    def learn(self, texts: Sequence[str], labels: Sequence[str], seed: int) -> Classifier:
        from shotcaller.learners.tfidf_model import TfidfModel  # noqa: PLC0415

        return TfidfModel.fit(texts, labels)

    def load_fitted(self, folder: Path) -> Classifier:
        from shotcaller.learners.tfidf_model import TfidfModel  # noqa: PLC0415

        return TfidfModel.load(folder)

    def describe(self, folder: Path | None) -> str:
        reveals = " `tfidf.json` lists the words of its training rows." * bool(self.learned_labels)
        return f"A linear classifier of word and character features.{reveals}"
