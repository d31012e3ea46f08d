"""Uncertainty maps for any scikit-learn regressor: resampling, runs, error model, applicability."""

from xuncert.montecarlo.call import monte_carlo

__all__ = ["monte_carlo"]
