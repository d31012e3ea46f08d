"""The options that ask a job for totals over zones and steps, and for scenarios."""

from typing import Self

from pydantic import model_validator

from xuncert.jobs.specs.base import File
from xuncert.options import Many, Number, Spec, option
from xuncert.typing import How


class ZoneSettings(Spec):
    """What is totalled over zones. These serve maps that have no steps too."""

    zones: File | None = option("Total over these zones: a vector file, or a raster of labels.")
    zone_id: str | None = option("The attribute that names the zones.")
    zone_layer: str | None = option("The layer of the zones, if their file has several.")
    space: How | None = option("Take the sum, mean (the default), max or min over each zone.")
    zone_weights: File | None = option("A raster of what each cell counts for, such as people.")
    cell_threshold: Number | None = option(
        "Total the weight, or else the area, of the cells that are past this value."
    )
    zone_threshold: Many[Number] = option(
        "Give the chance that a total is past this. Repeatable. By default, --threshold.", []
    )

    @property
    def wants_totals(self) -> bool:
        asked = (self.zones, self.space, self.zone_weights, self.cell_threshold)
        return any(each is not None for each in asked)

    @model_validator(mode="after")
    def _zone_options_have_zones(self) -> Self:
        if self.zones is None and (self.zone_id or self.zone_layer):
            raise ValueError("zone_id and zone_layer say how to read zones. Give those too")
        if self.zone_threshold and not self.wants_totals:
            raise ValueError("zone_threshold is for totals. Give zones, space or time too")
        return self


class TotalSettings(ZoneSettings):
    time: How | None = option("Take the sum, mean, max or min over the steps, before the zones.")
    time_window: int | None = option("Take --time over each run of this many steps.", ge=1)
    scenarios: int | None = option("Write this many scenarios.", ge=1, le=10_000)
    seed: int = option("The seed of the scenarios and totals.", 0, ge=0)

    @property
    def wants_totals(self) -> bool:
        return super().wants_totals or self.time is not None or self.time_window is not None
