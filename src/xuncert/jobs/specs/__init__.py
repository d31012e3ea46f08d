"""The kinds of job, by the name of their command."""

from xuncert.jobs.specs.base import Job
from xuncert.jobs.specs.calibration import CalibrateJob, FitJob

KINDS: dict[str, type[Job]] = {
    "calibrate": CalibrateJob,
    "fit": FitJob,
}
