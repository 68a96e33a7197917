# Built-in table-style tasks. The other sources inherit these keys.
name: starter  # set by choosing train_data=NAME
path: null  # a local file or folder; null fetches published data from the Hub
subset: 5k  # of UnpredicTable, such as full, support-google-com or cluster07; a folder holds it as unpredictable_SUBSET.jsonl
revision: main  # of the Hub data set
tasks: null  # task names; null is all of the source's
max_tasks: null  # drawn by split_seed
max_rows: null  # per task, drawn by split_seed
arguments: null  # keywords for a source of your own; see docs/plugins.md
mix: []  # further sources, such as [{name:metaicl,max_tasks:20,max_rows:100}]
shuffle_labels: false  # permute the outputs within each task, as a control
hold_out_dev: false  # leave the Dev tasks out of training altogether; their scored rows are always left out
on_leak: stop  # or drop: what to do about training rows that match Test rows
files:  # how to read your own files; null is inferred
  input: null  # a column, or a template of {column} names
  output: null  # the column with the answer
  options: null  # a column that holds a list, or one column or template per option
  labels: null  # the word for each value of the output column
  output_as: text  # or its place among the options: zero_based, one_based, letter
  kind: null  # classification, multi-choice or free-form
  metric: null  # macro_f1, accuracy, exact_match, token_f1 or a plug-in's
  answer_pattern: null  # a regular expression that picks the answer out of gold and prediction
  group: null  # a column, such as a customer, whose rows stay on one side of every split
  pool_size: null  # rows set aside as demonstrations when a task has no training split
  bad_rows: stop  # or skip rows with a missing or impossible value, which a warning counts
  sheet: null  # of an Excel workbook, or one list of a JSON object
  header: true  # false if the first line is a row; the columns are then 0, 1, 2, ...
  separator: null  # between a text file's cells, such as @, tab or space; null finds , ; | or tab
  quote: null  # the mark around a text file's cell: single, double, none or the mark itself
  encoding: null  # as in cp1252; without it, a file that is not UTF-8 has its encoding guessed
  max_row_mb: 10  # larger rows are refused
  max_file_mb: 2000  # larger files are refused
tables:  # how tables become tasks
  min_rows: 6  # distinct rows of a table, and rows of a task
  min_table_prose: 0.8  # share of prose tokens in the sampled rows
  prose_sample_rows: 10  # rows sampled for that, evenly spread
  tagger: builtin  # builtin (an English word list) or spacy (the paper's tagger)
  spacy_model: en_core_web_md  # the model for tagger=spacy
  max_header_length: 29  # a longer header is left out of the input
  max_outputs_per_input: 1  # distinct outputs that one input may have
  min_distinct_outputs: 2  # distinct outputs of a task
  min_output_prose: 0.8  # share of prose tokens in the distinct outputs
  min_evenness: 0.7  # Shannon evenness of the outputs
  max_tasks_per_site: 2500  # for tables that have a URL
  max_options: 10  # a task with more distinct outputs is free-form
  max_mean_option_length: 20.0  # so is one whose outputs average more characters
  separator: null  # between a text file's cells, such as @, tab or space; null finds , ; | or tab
  quote: null  # the mark around a text file's cell: single, double, none or the mark itself
  encoding: null  # as in cp1252; without it, a file that is not UTF-8 has its encoding guessed
  max_row_mb: 10.0  # one row
  max_columns: 200  # one table
  max_cells: 1000000  # one table
  max_file_mb: 100.0  # one file, or one member of an archive
  max_archive_gb: 100.0  # one archive, unpacked
