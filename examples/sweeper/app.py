"""Which classifier reads handwritten digits best from 200 examples? An ordinary Hydra app.

python examples/sweeper/app.py -m hydra/sweeper=shotcaller model=logistic,neighbours,tree,bayes
"""

import hydra
from omegaconf import DictConfig
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier


@hydra.main(config_path=".", config_name="config", version_base="1.3")
def accuracy(config: DictConfig) -> float:
    images, labels = load_digits(return_X_y=True)
    train_images, dev_images, train_labels, dev_labels = train_test_split(
        images / 16, labels, train_size=200, random_state=config.split_seed
    )
    model = {
        "logistic": LogisticRegression(max_iter=500),
        "neighbours": KNeighborsClassifier(3),
        "tree": DecisionTreeClassifier(random_state=config.seed),
        "bayes": GaussianNB(),
    }[config.model]
    return model.fit(train_images, train_labels).score(dev_images, dev_labels)


if __name__ == "__main__":
    accuracy()
