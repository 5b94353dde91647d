"""Partial orders on jobs: their structure, their valid orders, and metrics on those.

`precedes[a, b]` is true when job `a` must come before job `b`, and `order[t]` is the job at
position `t`.
"""
