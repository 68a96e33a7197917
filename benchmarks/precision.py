"""How far TF32 and bf16 move predictions and scores from float32's, on real rows.

Takes the rows of each task, by default 50, and then any models. Without a GPU that has it, TF32 is
imitated by rounding the inputs of matrix products. Fused attention is left alone, because CUDA's
kernel keeps nearly all of float32's digits.
"""

import sys
from contextlib import nullcontext
from statistics import fmean
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from scoring_work import DISTILGPT2, PYTHIA, episodes_of, score
from shotcaller.learners.files import locate_model
from shotcaller.learners.lm.models.loading import load_model
from shotcaller.learners.settings import ModelSettings

MODELS = (PYTHIA, DISTILGPT2, "HuggingFaceTB/SmolLM2-135M")
TASKS = ("emo", "glue-sst2", "superglue-copa", "commonsense_qa", "financial_phrasebank", "sick")
aten = torch.ops.aten
# Each operator, and which of its arguments it multiplies.
PRODUCTS = {aten.mm: (0, 1), aten.bmm: (0, 1), aten.addmm: (1, 2), aten.baddbmm: (1, 2)}


def to_tf32(tensor):
    """The nearest number with 10 bits of mantissa, of float32's 23."""
    return (tensor.view(torch.int32) + 2**12).bitwise_and_(-(2**13)).view(torch.float32)


class Rounding(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        rounded = PRODUCTS.get(operator.overloadpacket, ())
        args = [to_tf32(arg) if n in rounded else arg for n, arg in enumerate(args)]
        return operator(*args, **kwargs or {})


def scored(name, episodes, precision):
    model = load_model(locate_model(name), ModelSettings(name, precision=precision), 1024)
    # An encoder reads all the demonstrations again for each row.
    k = 4 if model.module.config.is_encoder_decoder else 16
    episodes = [type(each)(**vars(each) | {"demos": each.demos[:k]}) for each in episodes]
    if precision != "auto" or model.precision == "tf32":
        return score(model, episodes, k=k)
    # Weights that are laid out for the CPU would go past the operators that round.
    usual = SimpleNamespace(
        tokenizer=model.tokenizer, losses=model.losses, fixed_weights=nullcontext
    )
    with Rounding():
        return score(usual, episodes, k=k)


def differences(result, exact):
    """Predictions changed, the mean and largest change of a loss, and changes of score."""
    tasks = list(zip(result.tasks.values(), exact.tasks.values(), strict=True))
    rows = [row for one, two in tasks for row in zip(one.predictions, two.predictions, strict=True)]
    losses = [abs(a - b) for one, two in rows for a, b in zip(one.losses, two.losses, strict=True)]
    return {
        "changed": f"{sum(one.prediction != two.prediction for one, two in rows)}/{len(rows)}",
        "mean loss": f"{fmean(losses):.4f}",
        "worst loss": f"{max(losses):.4f}",
        "points": f"{100 * (result.mean - exact.mean):+.2f}",
        "worst task": f"{100 * max(abs(one.score - two.score) for one, two in tasks):.2f}",
    }


def main(rows="50", *models):
    episodes = episodes_of(TASKS, int(rows))
    for name in models or MODELS:
        exact = scored(name, episodes, "float32")
        print(f"{name}: {100 * exact.mean:.2f} points in float32")
        for label, precision in {"tf32": "auto", "bf16": "bf16"}.items():
            found = differences(scored(name, episodes, precision), exact)
            print(f"  {label}", *(f"{key} {value:8}" for key, value in found.items()), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
