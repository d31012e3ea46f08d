"""The data model: names, levels, alignment, folds."""
