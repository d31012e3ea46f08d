"""Jobs: what a command or a catalog entry asks for, and the pipeline that does it.

A kind of job is a validated description in `specs`, which imports nothing heavy, and a module
beside this one with `describe(job)` and `run(job, work)`. `runner` adds what all kinds share.
"""
