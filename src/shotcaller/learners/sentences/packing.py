"""One pass over rows of unlike lengths with little padding, by laying several end to end."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from shotcaller.learners.neural.pretrained import first_position, usable_length

# In these, tokens meet only in attention, which takes any mask, and they take any positions.
PACKABLE = ("bert", "distilbert", "mpnet", "roberta", "xlm-roberta")
_SLACK = 8  # a lane may be so much wider than the longest row, if the rows then fit better


def can_pack(network: PreTrainedModel) -> bool:
    """Whether `packed_states` suits it."""
    config = network.config
    return config.model_type in PACKABLE and not getattr(config, "is_decoder", False)


def packed_states(network: PreTrainedModel, rows: Sequence[Tensor]) -> Tensor:
    """Rows x the longest's tokens x width, as from a padded batch. Past a row's end is anything."""
    lengths = [len(row) for row in rows]
    widest = usable_length(network, max(lengths) + _SLACK)
    widths = range(max(lengths), widest + 1)
    size, width, starts = min(_layout(lengths, width) for width in widths)
    places = [torch.arange(length) + start for start, length in zip(starts, lengths, strict=True)]
    taken = torch.cat(places)

    def in_lanes(values: Sequence[Tensor]) -> Tensor:
        empty = torch.zeros(size, dtype=torch.long)
        return empty.index_put((taken,), torch.cat(list(values))).view(-1, width)

    owners = in_lanes([torch.full((length,), row + 1) for row, length in enumerate(lengths)])
    states: Tensor = network(
        input_ids=in_lanes(rows),
        position_ids=in_lanes([torch.arange(n) for n in lengths]) + first_position(network),
        attention_mask=torch.where(
            owners[:, None, :, None] == owners[:, None, None], 0, -torch.inf
        ),
    )[0]
    # Unlike plain indexing, a lookup sums its gradient in the same order with any threads.
    padded = nn.utils.rnn.pad_sequence(places, batch_first=True)
    return nn.functional.embedding(padded, states.flatten(end_dim=1))


def _layout(lengths: Sequence[int], width: int) -> tuple[int, int, list[int]]:
    """The size of all lanes, their width, and each row's start. The longest rows choose first."""
    filled, starts = [0] * len(lengths), [0] * len(lengths)
    for row in sorted(range(len(lengths)), key=lambda row: -lengths[row]):
        lane = next(lane for lane, used in enumerate(filled) if used + lengths[row] <= width)
        starts[row] = lane * width + filled[lane]
        filled[lane] += lengths[row]
    return width * sum(map(bool, filled)), width, starts
