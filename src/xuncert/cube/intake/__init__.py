"""The stages of `as_forecast`. Each returns its input untouched where it has nothing to do."""
