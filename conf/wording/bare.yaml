# The rows as they are: the baseline in a sweep over wordings.
instruction: null
template: null
labels: null
