"""The kinds of job, by the name of their command."""

from xuncert.jobs.specs.base import Job
from xuncert.jobs.specs.calibration import CalibrateJob, FitJob
from xuncert.jobs.specs.mapping import MapJob
from xuncert.jobs.specs.verification import VerifyJob

KINDS: dict[str, type[Job]] = {
    "calibrate": CalibrateJob,
    "fit": FitJob,
    "map": MapJob,
    "verify": VerifyJob,
}
