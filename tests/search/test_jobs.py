import random
import runpy
from collections import Counter
from pathlib import Path

import pytest

from pocsnet import Job, schedule_jobs
from pocsnet.errors import InputError


def random_jobs(count, seed):
    rng = random.Random(seed)
    jobs = [
        Job(
            number,
            rng.randint(0, 9),
            uses={unit: rng.randint(1, 5) for unit in rng.sample("abc", rng.randint(0, 2))},
            after=rng.sample(range(number), min(number, rng.randint(0, 2))),
        )
        for number in range(count)
    ]
    rng.shuffle(jobs)
    return jobs


@pytest.mark.parametrize(
    ("scheduler", "count"), [("learned", 300), ("list", 300), ("learned", 1), ("exact", 14)]
)
def test_a_schedule_respects_latencies_units_and_issue_width(scheduler, count):
    jobs, units = random_jobs(count, seed=count), {"a": 2, "b": 1, "c": 1}
    plan = schedule_jobs(jobs, units, issue_width=2, scheduler=scheduler, effort=1)
    done = {job.name: plan.start[job.name] + job.latency for job in jobs}
    busy = Counter(
        (unit, plan.start[job.name] + cycle)
        for job in jobs
        for unit, cycles in job.uses.items()
        for cycle in range(cycles)
    )
    assert all(plan.start[job.name] >= done[name] for job in jobs for name in job.after)
    assert all(used <= units[unit] for (unit, _), used in busy.items())
    assert max(Counter(plan.start.values()).values()) <= 2
    assert [plan.start[name] for name in plan.order] == sorted(plan.start.values())
    assert plan.bound <= plan.makespan == max(done.values())
    assert plan.optimal or scheduler != "exact"


def test_a_unit_idles_when_that_ends_sooner():
    jobs = [
        Job("long", 10, uses="press"),
        Job("mix", 1),
        Job("stamp", 1, uses="press", after="mix"),
        Job("dry", 20, after=["stamp"]),
    ]
    plan = schedule_jobs(jobs)
    assert (plan.makespan, plan.optimal, plan.start["stamp"]) == (22, True, 1)


def test_a_delay_replaces_the_latency():
    assert schedule_jobs([Job("a", 9), Job("b", 8, after={"a": 2})]).start == {"a": 0, "b": 2}


def test_no_jobs_take_no_time():
    assert schedule_jobs([]).makespan == 0


@pytest.mark.parametrize(
    ("jobs", "options", "message"),
    [
        ([Job("a"), Job("a")], {}, "two jobs are named 'a'"),
        ([Job("a", after=["b"])], {}, "after 'b', which is not a job"),
        ([Job("a", after="b"), Job("b", after="a")], {}, "each other: 'a' -> 'b' -> 'a'"),
        ([Job("a", -1)], {}, "job 'a': the latency"),
        ([Job("a", 1.5)], {}, "job 'a': the latency"),
        ([Job("a", 1 << 40)], {}, "add up to at most"),
        ([Job("a", uses=["x"])], {}, "job 'a': uses"),
        ([Job("a", uses="x")], {"units": {"x": 0}}, "the number of 'x'"),
        ([Job("a", uses="x")], {"units": {"y": 2}}, "'x', which is not among the units"),
        ([Job(n, uses=str(n)) for n in range(31)], {}, "the limit is 30"),
        ([("a", 1)], {}, r"jobs\[0\] must be"),
        ([Job("a")], {"issue_width": 0}, "issue_width"),
        ([Job("a")], {"scheduler": "best"}, "learned, list, exact"),
        ([Job("a")], {"effort": 4}, "effort"),
    ],
)
def test_bad_jobs_are_refused_by_name(jobs, options, message):
    with pytest.raises(InputError, match=message):
        schedule_jobs(jobs, **options)


def test_the_example_finds_the_best_plan(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "jobs.py"))
    # The pie cannot go in before minute 20; then 35 + 60 in the oven, and 10 for the gravy.
    assert "125 all done" in capsys.readouterr().out
