# Built-in table-style tasks. The other sources inherit these keys.
name: starter
path: null  # a local file or folder; null fetches published data from the Hub
subset: 5k  # of UnpredicTable, such as full, support-google-com or cluster07
revision: main  # of the Hub data set
tasks: null  # task names; null is all of the source's
max_tasks: null  # drawn by split_seed
max_rows: null  # per task, drawn by split_seed
mix: []  # further sources, such as [{name:metaicl,max_tasks:20,max_rows:100}]
shuffle_labels: false  # permute the outputs within each task
hold_out_dev: false  # leave the Dev tasks out of training altogether
on_leak: stop  # or drop: what to do about training rows that match Test rows
files:  # how to read your own files; null is inferred
  input: null  # a column, or a template of {column} names
  output: null  # the column with the answer
  options: null  # a column that holds a list, or one template per option
  labels: {}  # the word for each value of the output column
  output_as: text  # or its place among the options: zero_based, one_based, letter
  kind: null  # classification, multi-choice or free-form
  metric: null  # macro_f1, accuracy, exact_match or token_f1
  pool_size: null  # rows set aside as demonstrations when a task is one file
  sheet: null  # of an Excel workbook
  encoding: null  # such as cp1251
  max_row_mb: 10  # larger rows are refused
  max_file_mb: 2000  # larger files are refused
tables:  # how tables become tasks
  min_rows: 6  # of a table, and of a task
  min_table_prose: 0.8  # share of prose tokens in the sampled rows
  prose_sample_rows: 10  # rows sampled for that test
  tagger: builtin  # or spacy
  max_header_length: 29  # longer headers are left out of the input
  max_outputs_per_input: 1
  min_distinct_outputs: 2
  min_output_prose: 0.8  # share of prose tokens in the outputs
  min_evenness: 0.7  # Shannon evenness of the outputs
  max_tasks_per_site: 2500
  max_options: 10  # with more distinct outputs a task is free-form
  max_mean_option_length: 20.0  # likewise with longer ones
  max_file_mb: 100.0  # larger files are refused
  max_cells: 1000000  # larger tables are refused
  max_columns: 200  # wider tables are refused
