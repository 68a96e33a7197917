"""How many tokens go into one scoring pass, where `model.token_budget` does not say."""

from transformers import PreTrainedModel

from shotcaller.learners.neural.devices import gpu_memory

_ON_A_CPU = 768
# A masked kernel attends over the whole pack, so beyond this a token costs more than it saves.
_MOST, _LEAST = 4096, 256
_SHARE_OF_SPARE_MEMORY = 0.75


def default_budget(model: PreTrainedModel, window: int) -> int:
    """It follows the card's size and not what is free, so that a run can be repeated exactly."""
    if model.device.type == "cpu":
        return _ON_A_CPU
    return budget_within(gpu_memory(model.device), model, window)


def budget_within(memory: int, model: PreTrainedModel, window: int) -> int:
    """The largest power of two whose pass is estimated to fit so many bytes, with the weights."""
    spare, budget = _SHARE_OF_SPARE_MEMORY * (memory - model.get_memory_footprint()), _MOST
    while budget > _LEAST and pass_bytes(model, budget, window) > spare:
        budget //= 2
    return budget


def pass_bytes(model: PreTrainedModel, budget: int, window: int) -> int:
    """A generous estimate of the memory of one pass, with every number as float32."""
    config = model.config.get_text_config()
    width, layers = config.hidden_size, config.num_hidden_layers
    heads, keys = getattr(config, "num_attention_heads", None) or 1, window + budget
    cache = 4 * layers * width * keys  # keys and values, and as much spare room
    logits = 3 * budget * config.vocab_size
    attention = 2 * heads * budget * keys  # of one layer, where no fused kernel is used
    return int(4 * (cache + logits + attention + 16 * width * budget))
