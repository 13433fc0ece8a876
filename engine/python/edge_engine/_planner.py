"""Finds a plan for sizes that nobody announced."""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from . import _native
from ._errors import Error
from ._options import Options

if TYPE_CHECKING:
    from ._native import File

    Shapes = tuple[tuple[int, ...], ...]
    Ranges = list[list[tuple[int, int]]]

_log = logging.getLogger("edge_engine")
# Each has the weights again.
_MOST_EXACT_PLANS = 4


def _holds(ranges: Ranges, shapes: Shapes) -> bool:
    return all(least <= size <= most for own, shape in zip(ranges, shapes) for (least, most), size in zip(own, shape))


def _widened(least: int, most: int, size: int) -> tuple[int, int]:
    """Once an axis has varied it gets room to spare, so that a growing size is planned for only now and then."""
    if least <= size <= most:
        return least, most
    largest = max(most, size)
    has_room = least < most and size < most
    return min(least, size, 1), largest if has_room else largest + max(largest // 2, 8)


class Planner:
    """The first shapes get a plan of their own. Later ones share one with ranges, if the model allows that."""

    def __init__(self, file: File, options: Options, inputs: Sequence[str], threads: int | None) -> None:
        self._file = file
        self._options = options
        self._inputs = inputs
        self._threads = threads
        self._exact: OrderedDict[Shapes, _native.Session] = OrderedDict()
        self._ranges: Ranges | None = None
        self._ranged: _native.Session | None = None
        self._takes_ranges = True

    def _plan(self, shapes: Sequence[Sequence[int | tuple[int, int]]]) -> _native.Session:
        by_name = dict(zip(self._inputs, shapes))
        _log.info("planning for %s", by_name)
        model = _native.Model(self._file, replace(self._options, shapes=by_name), self._inputs)
        return model.session(self._threads, False)

    def exact(self, shapes: Shapes) -> _native.Session:
        """For these shapes alone."""
        if shapes not in self._exact:
            self._exact[shapes] = self._plan(shapes)
            self._ranges = self._ranges or [[(size, size) for size in shape] for shape in shapes]
            if len(self._exact) > _MOST_EXACT_PLANS:
                self._exact.popitem(last=False)
        self._exact.move_to_end(shapes)
        return self._exact[shapes]

    def ranged(self, shapes: Shapes) -> _native.Session | None:
        """None if an exact plan is to serve."""
        ranges = self._ranges
        if shapes in self._exact or ranges is None or list(map(len, ranges)) != list(map(len, shapes)):
            return None
        if self._ranged is not None and _holds(ranges, shapes):
            return self._ranged
        if not self._takes_ranges:
            return None
        wider = [[_widened(*sizes, size) for sizes, size in zip(own, shape)] for own, shape in zip(ranges, shapes)]
        try:
            self._ranged = self._plan(wider)
        except Error as cause:
            # If the shapes themselves are at fault, this raises that, and nothing is learnt.
            self.exact(shapes)
            _log.warning("no plan takes a range of sizes, so each new shape is compiled: %s", cause)
            self._takes_ranges = False
            return None
        self._ranges = wider
        self._exact.clear()
        return self._ranged
