from hypothesis import settings

import xuncert  # noqa: F401

settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")
