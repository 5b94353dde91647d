"""The transform that makes blocks faster still, by choosing registers along with the order."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from pocsnet.cpu import Cpu
from pocsnet.cpu.arrays import Longs
from pocsnet.deps.block_graph import Region
from pocsnet.options import Options
from pocsnet.regions.control_flow import build_cfg
from pocsnet.regions.liveness import find_liveness
from pocsnet.regions.mentions import find_renameable
from pocsnet.regions.program import Program
from pocsnet.search.bounds import check_bounds
from pocsnet.search.cost import total_cycles
from pocsnet.search.graphs import alternatives_for, edges_of
from pocsnet.search.incumbents import Incumbents
from pocsnet.search.neighbours import choose, confirm
from pocsnet.search.problems import Problems, input_orders, jobs_of, take, with_edges
from pocsnet.transforms.plan import Placement, Plan, Result, Verdict
from pocsnet.transforms.rename.joint import search_jointly
from pocsnet.transforms.rename.values import ValueFinder, Values

Changes = dict[int, dict[tuple[int, bool], int]]  # a substitution for some of a block's jobs


class Renamer:
    """What is known about the registers of a whole file."""

    def __init__(self, program: Program, reserve: Iterable[str] = ()) -> None:
        self.program, self.cfg = program, build_cfg(program, reserve)
        self.liveness = find_liveness(program, self.cfg)
        self.renameable = find_renameable(program, self.cfg.has_wide_vectors)

    def values_of(self, regions: Iterable[Region]) -> Values:
        finder = ValueFinder(self.program, self.cfg, self.liveness, self.renameable)
        for region in regions:
            finder.add_block(region.number, region.starts)
        return finder.values()

    def rename(
        self,
        regions: Sequence[Region],
        problems: Problems,
        plain: list[Result],
        cpu: Cpu,
        options: Options,
    ) -> list[Result]:
        """Improve on the `plain` results: a faster plan, or at least a bound that still holds."""
        places = [at for at, one in enumerate(regions) if one.graph.fixed_edges is not None]
        if not places:
            return plain
        values, problems = self.values_of(regions[at] for at in places), freed(regions, problems)
        orders = np.fromiter(chain.from_iterable(one.jobs for one in plain), np.int32)
        jobs, totals = jobs_of(problems, np.array(places)), total_cycles(problems, orders)
        found = search_jointly(take(problems, places), values, orders[jobs], options)
        orders[jobs] = found.orders

        # As for any other order, the gain has to survive between the block's neighbours.
        before = total_cycles(problems, input_orders(problems))
        successors = [region.graph.successors for region in regions]
        choice = choose(Incumbents(problems, orders), before, successors, 0, 0)
        choice = confirm(problems, choice, successors, alternatives_for(cpu))
        check_bounds(found.bounds, np.minimum(choice.totals, totals)[places])
        results, passes = plain.copy(), problems.passes.tolist()
        changes = changes_of(values, found.colours)
        for at, bound, changed in zip(places, found.bounds.tolist(), changes, strict=True):
            result = plain[at]._replace(bound=bound / passes[at])
            if choice.totals[at] < totals[at]:
                order = choice.orders[slice(*problems.block_start[at : at + 2])].tolist()
                plan, after = plan_of(regions[at], order, changed), choice.totals[at] / passes[at]
                result = result._replace(
                    verdict=Verdict.CHANGED,
                    plan=plan,
                    jobs=order,
                    after=float(after),
                    fallback=plain[at],
                )
            elif result.verdict is Verdict.OPTIMAL and result.bound < result.before:
                result = result._replace(verdict=Verdict.NO_GAIN)
            results[at] = result
        return results


def freed(regions: Sequence[Region], problems: Problems) -> Problems:
    """The same problems, without the edges that values account for."""
    graphs = (region.graph for region in regions)
    fixed = [
        one if one.fixed_edges is None else replace(one, edges=one.fixed_edges) for one in graphs
    ]
    return with_edges(problems, edges_of(fixed))


def changes_of(values: Values, colours: Longs) -> list[Changes]:
    """For each block, what giving the values these registers does to its jobs."""
    changes: list[Changes] = [defaultdict(dict) for _ in values.block_start[1:]]
    value, job, writes = values.uses[(colours != values.register)[values.uses[:, 0]]].T
    blocks = values.blocks[value]
    columns = blocks, job - values.job_start[blocks], values.register[value], writes, colours[value]
    for block, user, register, is_result, colour in np.stack(columns, axis=1).tolist():
        changes[block][user][register, bool(is_result)] = colour
    return changes


def plan_of(region: Region, jobs: Sequence[int], changes: Changes) -> Plan:
    by_step = {region.starts[job]: change for job, change in changes.items()}
    return [Placement(step, by_step.get(step, {})) for step in region.steps_of(jobs)]
