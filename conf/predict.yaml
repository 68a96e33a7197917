defaults:
  - _self_
  - tracking: default

path: null  # the file to label, or a YAML task or a folder; it needs no label column
out: null  # the folder for predictions.csv and result.json
run: null  # the id of a run, or of a selection for its winner; null is the latest selection
model:
  name: null  # an exported folder, in the place of a run
  device: auto  # cpu, cuda, cuda:N or mps
  arguments: null  # those that were not stored with the model, such as a key
  base_url: null  # of a served model that has moved
  api_key_env: null  # the name of the variable that holds its key
  concurrency: null  # the most requests at once; null is 8
demonstrations: null  # a file of labelled rows, in the place of the model's own
task: null  # whose wording is used, if the prompt is worded task by task
plugins: []  # modules that register your own learners

# How to read the file; null is inferred.
input: null  # a column, or a template of {column} names; null is the one that the model learned from
options: null  # for a model without labels: a column that holds a list, or one column per option
bad_rows: stop  # or skip, which counts them in a warning
sheet: null  # of an Excel workbook
header: true  # false if the first line is a row; the columns are then 0, 1, 2, ...
separator: null  # between a text file's cells, such as @, tab or space; null finds , ; | or tab
quote: null  # the mark around a text file's cell: single, double, none or the mark itself
encoding: null  # as in cp1252; without it, a file that is not UTF-8 has its encoding guessed
max_row_mb: 10  # larger rows are refused
max_file_mb: 2000  # for a workbook or one JSON object, which are read whole
