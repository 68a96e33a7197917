path: null  # a file, a folder, or a .tar or .tar.gz archive
out: null  # the folder for tasks.jsonl and result.json

# Tables
min_rows: 6  # distinct rows of a table, and rows of a task
min_table_prose: 0.8  # share of prose tokens in the sampled rows
prose_sample_rows: 10  # rows sampled for that, evenly spread
tagger: builtin  # builtin (an English word list) or spacy (the paper's tagger)
spacy_model: en_core_web_md  # the model for tagger=spacy

# Tasks
max_header_length: 29  # a longer header is left out of the input
max_outputs_per_input: 1  # distinct outputs that one input may have
min_distinct_outputs: 2  # distinct outputs of a task
min_output_prose: 0.8  # share of prose tokens in the distinct outputs
min_evenness: 0.7  # Shannon evenness of the outputs
max_tasks_per_site: 2500  # for tables that have a URL

# Options
max_options: 10  # a task with more distinct outputs is free-form
max_mean_option_length: 20.0  # so is one whose outputs average more characters

# Files
separator: null  # between a text file's cells, such as @, tab or space; null finds , ; | or tab
quote: null  # the mark around a text file's cell: single, double, none or the mark itself
encoding: null  # as in cp1252; without it, a file that is not UTF-8 has its encoding guessed
max_row_mb: 10.0  # one row
max_columns: 200  # one table
max_cells: 1000000  # one table
max_file_mb: 100.0  # one file, or one member of an archive
max_archive_gb: 100.0  # one archive, unpacked
