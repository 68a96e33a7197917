"""Which text classifier is best: a fine-tuned encoder, or one of scikit-learn's?

One split and one seed cannot say, so each run draws both anew, and `shotcaller.select` decides
who needs more runs. This is the use that FIESTA (Moss et al., 2019) was made for.

    python examples/fiesta/select_classifier.py [FILE]

Each line of FILE is a text, a tab and a label. Every run is logged to MLflow, so after Ctrl-C the
same command goes on.
"""

import hashlib
import sys
from collections.abc import Callable
from importlib.resources import files
from pathlib import Path

import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import Pipeline, make_pipeline
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from transformers.utils import logging

import shotcaller

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SAMPLE = files("shotcaller") / "data/starter/dev/news_topic.tsv"


class Encoder:
    """A small pretrained encoder, fine-tuned whole, with scikit-learn's `fit` and `predict`."""

    def __init__(self, seed: int, epochs: int = 10, batch_size: int = 8) -> None:
        self.seed, self.epochs, self.batch_size = seed, epochs, batch_size
        self.tokenizer = AutoTokenizer.from_pretrained(ENCODER)

    def fit(self, texts: list[str], labels: list[str]) -> "Encoder":
        torch.manual_seed(self.seed)  # the new head, the order of the rows, and dropout
        self.labels = sorted(set(labels))
        self.model = AutoModelForSequenceClassification.from_pretrained(
            ENCODER, num_labels=len(self.labels)
        ).train()
        targets = torch.tensor([self.labels.index(label) for label in labels])
        optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4, fused=True)
        for _ in range(self.epochs):
            for rows in torch.randperm(len(texts)).split(self.batch_size):
                logits = self._logits([texts[row] for row in rows])
                torch.nn.functional.cross_entropy(logits, targets[rows]).backward()
                optimizer.step()
                optimizer.zero_grad()
        return self

    @torch.no_grad()
    def predict(self, texts: list[str]) -> list[str]:
        self.model.eval()
        return [self.labels[self._logits([text]).argmax()] for text in texts]

    def _logits(self, texts: list[str]) -> torch.Tensor:
        batch = self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        return self.model(**batch).logits


def on_letters(classifier: object) -> Pipeline:
    return make_pipeline(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4)), classifier)


MODELS = {
    "encoder": Encoder,
    "linear": lambda seed: on_letters(SGDClassifier(random_state=seed)),
    "forest": lambda seed: on_letters(RandomForestClassifier(random_state=seed)),
    "bayes": lambda seed: on_letters(MultinomialNB()),
}


def main() -> None:
    logging.set_verbosity_error()  # every run would say that its head is new
    logging.disable_progress_bar()
    path = Path(sys.argv[1] if sys.argv[1:] else str(SAMPLE))
    lines = path.read_text(encoding="utf-8").splitlines()
    texts, labels = zip(*(line.rsplit("\t", 1) for line in lines if line), strict=True)

    def right_by_row(make_model: Callable) -> Callable[[shotcaller.Draw], dict[int, bool]]:
        def run(draw: shotcaller.Draw) -> dict[int, bool]:
            # All candidates meet the same split on a draw, so its luck cancels out between them.
            train, dev = train_test_split(
                range(len(texts)), test_size=1 / 3, stratify=labels, random_state=draw.split_seed
            )
            model = make_model(draw.seed).fit([texts[n] for n in train], [labels[n] for n in train])
            guesses = model.predict([texts[n] for n in dev])
            return {n: guess == labels[n] for n, guess in zip(dev, guesses, strict=True)}

        return run

    # Logged runs are reused by name, so other data needs another experiment.
    experiment = f"classifiers-{hashlib.sha256(path.read_bytes()).hexdigest()[:8]}"
    verdict = shotcaller.select(
        {name: right_by_row(make_model) for name, make_model in MODELS.items()},
        rows=len(texts),
        tolerance=0.01,
        tracking={"experiment": experiment},
    )
    for candidate in verdict.candidates:
        print(f"{candidate.name:8} {candidate.runs:3} runs, mean accuracy {candidate.mean:.3f}")
    print(f"{verdict.best} leads; stopped as {verdict.stop_reason}.")
    if verdict.gap_bound is not None:
        print(f"With 95% confidence, no rival leads by more than {verdict.gap_bound:.3f}.")
    print(f"For the evidence: shotcaller report tracking.experiment={experiment}")


if __name__ == "__main__":
    main()
