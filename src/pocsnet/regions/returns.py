"""Stores by which a function changes where one of its callers returns to."""

from collections.abc import Iterator

from pocsnet.regions.interpreter import Interpreter
from pocsnet.regions.pointers import WORD, Origin, Slot, words


def stores_to_returns(flow: Interpreter) -> Iterator[int]:
    """Each store above a function's own frame is followed up through the frames of its callers."""
    returns = set[Slot]().union(*(function.returns for function in flow.functions.values()))
    first = WORD * (flow.isa.abi.link is None)  # a function's own return is judged where it returns
    stores = {
        (base, at): address
        for (address, access), pointer in flow.evaluator.locations.items()
        if access.stores
        for origin, base, start in pointer
        if origin is Origin.FRAME and start + access.size > first
        for at in words(start, access.size)
    }
    waiting = [*stores]
    for slot in waiting:  # it grows by the same slots as the callers see them
        function = flow.functions.get(slot[0])
        for _, stack in function.calls.values() if function and slot[1] >= first else ():
            for _, base, offset in stack:
                if (outer := (base, offset + slot[1])) in returns:
                    yield stores[slot]
                elif offset <= 0 and outer not in stores:
                    stores[outer] = stores[slot]
                    waiting.append(outer)
