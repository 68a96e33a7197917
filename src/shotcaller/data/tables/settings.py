"""The thresholds that decide which tables become tasks."""

from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Interval

from shotcaller.data.formats.opening import Limits

Share = Annotated[float, Interval(ge=0, le=1)]


@dataclass(frozen=True)
class TableSettings(Limits):
    """The filters of Chan et al. (2022), in the order they apply, and the limits on size."""

    # Tables
    min_rows: Annotated[int, Ge(1)] = 6
    min_table_prose: Share = 0.8
    prose_sample_rows: Annotated[int, Ge(1)] = 10
    tagger: Literal["builtin", "spacy"] = "builtin"
    spacy_model: str = "en_core_web_md"

    # Tasks
    max_header_length: Annotated[int, Ge(0)] = 29
    max_outputs_per_input: Annotated[int, Ge(1)] = 1
    min_distinct_outputs: Annotated[int, Ge(1)] = 2
    min_output_prose: Share = 0.8
    min_evenness: Share = 0.7
    max_tasks_per_site: Annotated[int, Ge(1)] = 2500

    # Options
    max_options: Annotated[int, Ge(0)] = 10
    max_mean_option_length: Annotated[float, Ge(0)] = 20.0

    # Files
    max_columns: Annotated[int, Ge(1)] = 200
    max_cells: Annotated[int, Ge(1)] = 1_000_000
    max_file_mb: Annotated[float, Gt(0)] = 100.0
    max_archive_gb: Annotated[float, Gt(0)] = 100.0
