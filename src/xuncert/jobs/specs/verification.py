"""The description of `xuncert verify`."""

from pydantic import Field

from xuncert.jobs.specs.base import Job, Many, Number, Pair, Source, Spec, option


class VerifySettings(Spec):
    threshold: Many[Number] = option("Also score the chance of exceeding this. Repeatable.", [])
    below: bool = option("Score the chance of falling below each threshold instead.", False)
    interval: Pair[Number] | None = option("The interval to score, as in 0.05,0.95.")
    confidence: Number = option("The level of the confidence intervals.", 0.9, gt=0, lt=1)


class VerifyJob(VerifySettings, Job):
    module = "verify"

    forecast: Many[Source] = Field(min_length=1)
