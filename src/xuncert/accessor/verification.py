"""Accessor methods that verify a forecast against what happened."""

from collections.abc import Sequence

import xarray as xr

from xuncert.accessor.base import Methods


class VerificationMethods(Methods):
    def scores(
        self,
        by: str | Sequence[str] | None = "step",
        interval: Sequence[float] | None = None,
        weights: xr.DataArray | None = None,
    ) -> xr.Dataset:
        """Every score of the forecast, all over the same cases.

        Args:
            by: The dims to keep. None pools all cases, and `["y", "x"]` gives maps. A
                `threshold` dim is always kept, here and in the diagrams.
            interval: Two of the forecast's levels, for `coverage`, `sharpness` and
                `interval_score`. By default 0.1 and 0.9, or the central pair nearest to them.
            weights: A weight per case, such as cell area. It needs only the dims it varies on.
        """
        from xuncert.verification import scores

        return scores(self._forecast(), by, interval, weights)

    def reliability(
        self,
        bins: int | Sequence[float] | None = None,
        by: str | Sequence[str] | None = None,
        weights: xr.DataArray | None = None,
        confidence: float = 0.9,
    ) -> xr.Dataset:
        """What was forecast against how often it happened.

        Args:
            bins: For probabilities: a number of even bins, or their edges. Each is closed on the
                right, and 0 is in the first. By default, the pools of isotonic regression (CORP).
            by: The dims to keep, among `init` and `step`.
            weights: As for `scores`.
            confidence: Of the bands, which allow for cells erring together.

        Returns:
            For probabilities, along `bin`: `mean_probability`, `event_rate`, `n_cases`, and the
            coordinates `bin_low` and `bin_high`. An empty bin is NaN with 0 cases.
            For quantiles: `coverage` of each central interval along `nominal`, `share_below`
            along `quantile`, and `n_cases`.
            `event_rate`, `coverage` and `share_below` each have a band, as `*_low` and `*_high`.
            The attribute `kind` is `corp`, `binned` or `quantiles`.
        """
        from xuncert.blocks import run
        from xuncert.verification import reliability_plan

        return run(reliability_plan(self._forecast(), bins, by, weights, confidence))

    def pit(
        self,
        bins: int | Sequence[float] = 10,
        by: str | Sequence[str] | None = None,
        weights: xr.DataArray | None = None,
        confidence: float = 0.9,
    ) -> xr.Dataset:
        """The histogram of P(value <= observed), which is flat for a calibrated forecast.

        Returns:
            Along `bin`: `share`, which sums to 1, its band `share_low` and `share_high`, and the
            coordinates `bin_low` and `bin_high`. Also `n_cases`.
        """
        from xuncert.blocks import run
        from xuncert.verification import pit_plan

        return run(pit_plan(self._forecast(), bins, by, weights, confidence))

    def roc(
        self, by: str | Sequence[str] | None = None, weights: xr.DataArray | None = None
    ) -> xr.Dataset:
        """The ROC curve of a probability forecast.

        Returns:
            Along `point`: `cutoff` (descending from infinity), `false_alarm_rate` and `hit_rate`;
            NaN after the end of a shorter curve. Also `roc_auc`, `event_rate` and `n_cases`.
        """
        from xuncert.blocks import run
        from xuncert.verification import roc_plan

        return run(roc_plan(self._forecast(), by, weights))

    def precision_recall(
        self, by: str | Sequence[str] | None = None, weights: xr.DataArray | None = None
    ) -> xr.Dataset:
        """The precision-recall curve of a probability forecast.

        Returns:
            Along `point`: `cutoff` (descending), `recall` and `precision`; NaN after the end of a
            shorter curve. Each precision holds from the recall before it, or 0, up to its own.
            Also `average_precision`, `event_rate` (the base rate) and `n_cases`.
        """
        from xuncert.blocks import run
        from xuncert.verification import precision_recall_plan

        return run(precision_recall_plan(self._forecast(), by, weights))

    def cost_loss(
        self,
        ratio: float | Sequence[float] | None = None,
        by: str | Sequence[str] | None = None,
        weights: xr.DataArray | None = None,
    ) -> xr.Dataset:
        """The probability from which it paid best to act, and what that was worth.

        Args:
            ratio: The cost of acting over the loss that it prevents. By default 0.01 to 0.99.
            by: The dims to keep, among `init` and `step`.
            weights: As for `scores`.

        Returns:
            Along `ratio`: `cutoff` (infinite if it never paid), its `hit_rate` and
            `false_alarm_rate`, and its `value`: 1 for a perfect forecast, and 0 for the better of
            always and never acting. The cutoff is chosen on these very cases; `face_value`, of
            acting wherever the probability reaches the ratio, is free of that hindsight.
        """
        from xuncert.blocks import run
        from xuncert.verification import cost_loss_plan

        return run(cost_loss_plan(self._forecast(), ratio, by, weights))
