"""Plan a dinner for two cooks and one oven. Times are minutes."""

from pocsnet import Job, schedule_jobs

jobs = [
    Job("peel potatoes", 15, uses="cook"),
    Job("season roast", 10, uses="cook"),
    Job("make pastry", 20, uses="cook"),
    Job("slice apples", 10, uses="cook"),
    # The cook is free again after five minutes, the oven only at the end.
    Job("roast", 60, uses={"cook": 5, "oven": 60}, after=["season roast", "peel potatoes"]),
    Job("bake pie", 35, uses={"cook": 5, "oven": 35}, after=["make pastry", "slice apples"]),
    Job("cool pie", 30, after=["bake pie"]),
    Job("make gravy", 10, uses="cook", after=["roast"]),
    Job("lay table", 10, uses="cook"),
]

plan = schedule_jobs(jobs, units={"cook": 2, "oven": 1})
for name, minute in plan.start.items():
    print(f"{minute:4} {name}")
print(f"{plan.makespan:4} all done; no plan takes less than {plan.bound}")
