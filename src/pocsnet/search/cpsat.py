"""One block as a CP-SAT model of an in-order core.

Each operation takes a run of issue slots; slot s lies in cycle s // width. The model relaxes the
simulator: it may pick any member of a group of units, and it lets an operation that ends an issue
group share its cycle. So for straight code its bound holds for the simulator too. A loop is
modelled with one schedule for all iterations, and an out-of-order core as if it issued in order:
there the model only proposes.
"""

from itertools import combinations
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from pocsnet.cpu import layout
from pocsnet.cpu.layout import Ints
from pocsnet.errors import InputError
from pocsnet.orders.structure import structure
from pocsnet.search.bounds import demands
from pocsnet.search.paths import ordered_pairs, paths_of, separation
from pocsnet.search.problems import Problems, precedes

WORK_LIMIT = 4.0  # CP-SAT's deterministic time, which counts work in units of roughly a second


class Solution(NamedTuple):
    order: Ints | None  # None if no order within the limit was found
    bound: int  # on the simulator's total cycles


def load_solver() -> ModuleType:
    try:
        from ortools.sat.python import cp_model
    except ImportError:
        raise InputError("exact scheduling needs OR-Tools: pip install 'pocsnet[exact]'") from None
    return cp_model


def solve(problem: Problems, limit: int, seed: int) -> Solution:
    """Minimise the cycles of one pass over a batch of one block, looking no higher than `limit`."""
    cp_model = load_solver()
    model = _Model(cp_model.CpModel(), problem, limit)
    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 1
    solver.parameters.random_seed = seed % (1 << 31)
    solver.parameters.max_deterministic_time = WORK_LIMIT
    status = solver.solve(model.model)
    bound = limit + 1 if status == cp_model.INFEASIBLE else int(solver.best_objective_bound)
    order = None
    if status in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        slots = [solver.value(model.slot[op]) for op in problem.job_start[:-1]]
        order = np.argsort(slots).astype(np.int32)
    return Solution(order, bound if problem.in_order and not problem.is_loop[0] else 0)


def can_model(problem: Problems) -> bool:
    """Slots tell the order only if every job and every operation takes some."""
    return bool(np.diff(problem.job_start).all() and problem.ops.table[:, layout.MICRO_OPS].all())


class _Model:
    def __init__(self, model: Any, problem: Problems, limit: int) -> None:
        self.model, self.problem = model, problem
        self.table = problem.ops.table
        self.width = int(problem.ops.core[layout.ISSUE_WIDTH])
        self.slots: list[int] = self.table[:, layout.MICRO_OPS].tolist()
        self.total = model.new_int_var(0, limit, "")
        self.cycle = [model.new_int_var(0, limit, "") for _ in self.slots]
        self.slot = [model.new_int_var(0, (limit + 1) * self.width, "") for _ in self.slots]
        self._limit_slots()
        self._limit_units()
        self._follow_paths()
        self._sequence_free_pairs()
        model.minimize(self.total)

    def _limit_slots(self) -> None:
        for slot, cycle, slots in zip(self.slot, self.cycle, self.slots, strict=True):
            room = self.width - slots if slots <= self.width else self.width
            self.model.add_linear_constraint(slot - self.width * cycle, 0, room)
        runs = zip(self.slot, self.slots, strict=True)
        self.model.add_no_overlap([self._interval(slot, slots) for slot, slots in runs])

    def _interval(self, start: Any, size: int) -> Any:
        return self.model.new_fixed_size_interval_var(start, size, "")

    def _limit_units(self) -> None:
        work, hold, capacity = demands(self.problem.ops)
        for resource, pipes in enumerate(capacity[:-1].tolist()):
            users = np.flatnonzero(work[resource])
            held = [self._interval(self.cycle[op], int(hold[resource, op])) for op in users]
            self.model.add_cumulative(held, [1] * len(held), pipes)
            if self.problem.is_loop[0]:
                self.model.add(pipes * self.total >= int(work[resource].sum()))

    def _follow_paths(self) -> None:
        paths, add, cycle = paths_of(self.problem), self.model.add, self.cycle
        for before, after, gap in paths.links.tolist():
            add(cycle[after] >= cycle[before] + gap)
        for before, after in zip(*ordered_pairs(self.problem), strict=True):
            add(self.slot[after] >= self.slot[before] + self.slots[before])
        if not self.problem.is_loop[0]:
            for op, tail in enumerate(paths.tail.tolist()):
                add(self.total >= cycle[op] + tail)
            return
        for before, after, gap in paths.carried.tolist():
            add(cycle[after] + self.total >= cycle[before] + gap)
        count = len(self.slots)
        gaps = separation(self.problem.ops, np.full(count, count - 1), np.arange(count))
        for op, gap in enumerate(gaps.tolist()):
            add(cycle[op] + self.total >= cycle[-1] + gap)
            add(self.slot[op] + self.width * self.total >= self.slot[-1] + self.slots[-1])

    def _sequence_free_pairs(self) -> None:
        """Where the order of two jobs is open, it sets their distance. No job enters another."""
        starts = self.problem.job_start
        ordered = structure(precedes(self.problem, 0)).closure
        first, last = np.meshgrid(starts[:-1], starts[1:] - 1)
        gaps = separation(self.problem.ops, last.ravel(), first.ravel()).reshape(first.shape)
        is_long = np.diff(starts) > 1
        for a, b in combinations(range(len(starts) - 1), 2):
            if gaps[a, b] or gaps[b, a] or is_long[a] or is_long[b]:
                a_first = True if ordered[a, b] else self.model.new_bool_var("")
                self._follow(starts[a + 1] - 1, starts[b], int(gaps[a, b]), a_first)
                if a_first is not True:
                    self._follow(starts[b + 1] - 1, starts[a], int(gaps[b, a]), ~a_first)

    def _follow(self, before: int, after: int, gap: int, condition: Any) -> None:
        add = self.model.add
        add(self.cycle[after] >= self.cycle[before] + gap).only_enforce_if(condition)
        add(self.slot[after] >= self.slot[before] + self.slots[before]).only_enforce_if(condition)
