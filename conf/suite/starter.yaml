# Twelve small built-in tasks: a starter, not a benchmark. The other suites inherit these keys.
name: starter  # set by choosing suite=NAME
root: null  # a folder (or for suite=files, a file); null fetches published tasks from the Hub
dev: null  # task names, or paths for suite=files; null is the suite's own list
test: null  # likewise
only_present: false  # go on without the tasks that root lacks, and record which
draw_dev: null  # score only this many Dev tasks, drawn anew by each split_seed
shots: null  # every candidate learns from at most this many rows of each label
test_share: 0.2  # of the rows of suite=single
dev_share: null  # likewise, drawn anew by each split_seed; null cross-validates on all rows but Test
revision: main  # of the Hub data set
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
