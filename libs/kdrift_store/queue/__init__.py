"""The job queue: how jobs are planned, claimed by workers and finished.

A job's "needs" are the jobs whose results it reads. Its column `waiting` counts the needs that have not succeeded.

Every transaction that changes more than one job of a run locks the run's row first. That keeps `waiting` exact, and
rules out deadlocks. Claiming a job and renewing a lease change one row each, and take no other lock.
"""
