defaults:
  - model: pythia-14m  # only its tokenizer is used
  - prompt: direct
  - wording: null
  - suite: null  # suite=single shows how it divides the rows
  - _self_

path: null  # a file, a YAML task or a folder of them
out: null  # the folder for tasks.jsonl and result.json
plugins: []  # modules that register your own metrics
show: null  # the task whose prompt is printed; null is the first
split_seed: 0  # with suite=single, the draw of training and Dev rows

# How to read the files; null is inferred. In train and eval, these keys are under suite.files
# and train_data.files.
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
