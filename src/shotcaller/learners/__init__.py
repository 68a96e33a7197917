"""Everything that learns a task. This is the only package that knows models, prompts and tokens.

The rest of the program uses base.py, kinds.py, manifest.py and settings.py, and no learner by name.
"""

# Among a run's files: what a fit leaves, and the state from which an unfinished one continues.
MODEL_FOLDER = "checkpoint"
RESUME_FOLDER = "resume"
