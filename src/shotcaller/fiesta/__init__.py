"""The interface of the `fiesta` package (Moss et al. 2019), on Shotcaller's policies."""

from shotcaller.fiesta import util
from shotcaller.fiesta.fiesta import TTTS, non_adaptive_fb, non_adaptive_fc, sequential_halving

__all__ = ["TTTS", "non_adaptive_fb", "non_adaptive_fc", "sequential_halving", "util"]
