"""Divides a graph's edges among the lanes of a kernel's programs, so that a hub does not delay the whole launch.

A node gets a group of lanes, which take its edges in turn and then combine their sums in a fixed order. All groups of
one program have the same size, and their nodes have similar degrees.
"""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from harness_methods.nn.kernels.edges import Edges

LANES, MEDIUM_GROUP = tl.constexpr(64), tl.constexpr(8)
MIN_DEGREES = {LANES.value: 49, MEDIUM_GROUP.value: 5, 1: 0}
"""The degree from which a node gets a group of each size."""
WARP_COUNT = 8


class Schedule(NamedTuple):
    programs: Tensor
    """(programs, 2): the group size and the number of steps."""
    lanes: Tensor
    """(programs, 3, LANES): each lane's node, its first edge, and the end of its edges, which is −1 if it is idle."""


def build_schedule(edges: Edges, nodes: range) -> Schedule:
    """Return the schedule for the incoming edges of `nodes`, with the longest programs first."""
    pointers = edges.pointers.cpu().numpy()
    degrees = np.diff(pointers)
    remaining = nodes.start + np.argsort(-degrees[nodes.start : nodes.stop], kind="stable")
    programs, lanes = [], []
    for group_size, min_degree in MIN_DEGREES.items():
        members, remaining = np.split(remaining, [np.count_nonzero(degrees[remaining] >= min_degree)])
        lane_nodes, offsets = members.repeat(group_size), np.tile(np.arange(group_size), len(members))
        columns = np.stack([lane_nodes, pointers[lane_nodes] + offsets, pointers[lane_nodes + 1]])
        idle = np.tile([[0], [0], [-1]], -len(lane_nodes) % LANES.value)
        lanes.append(np.hstack([columns, idle]).reshape(3, -1, LANES.value).swapaxes(0, 1))
        step_counts = -(-degrees[lane_nodes[:: LANES.value]] // group_size)
        programs.append(np.stack([np.full_like(step_counts, group_size), step_counts], axis=1))
    arrays = (np.ascontiguousarray(np.concatenate(parts), dtype=np.int32) for parts in (programs, lanes))
    return Schedule(*(torch.tensor(array, device=edges.pointers.device) for array in arrays))


@triton.jit
def load_lanes(schedule: Schedule) -> tuple[tl.tensor, ...]:
    """Return each lane's node, first edge, end and whether it stores the result; the group size; the step count."""
    programs, lanes = schedule
    pointers = lanes + tl.program_id(0) * 3 * LANES + tl.arange(0, LANES)
    group_size, step_count = tl.load(programs + 2 * tl.program_id(0)), tl.load(programs + 2 * tl.program_id(0) + 1)
    stops = tl.load(pointers + 2 * LANES)
    is_leader = (stops >= 0) & (tl.arange(0, LANES) & (group_size - 1) == 0)
    return tl.load(pointers), tl.load(pointers + LANES), stops, is_leader, group_size, step_count


@triton.jit
def _reduce_groups(tile: tl.tensor, group_size: tl.constexpr, is_maximum: tl.constexpr) -> tl.tensor:
    groups = tl.reshape(tile, (LANES // group_size, group_size, tile.shape[1]))
    reduced = tl.max(groups, 1, keep_dims=True) if is_maximum else tl.sum(groups, 1, keep_dims=True)
    return tl.reshape(tl.broadcast_to(reduced, groups.shape), tile.shape)


@triton.jit
def reduce_groups(tile: tl.tensor, group_size: tl.tensor, is_maximum: tl.constexpr = False) -> tl.tensor:
    """Return a (LANES, n) tile in which every lane holds the sum, or the maximum, over its group."""
    if group_size == LANES:
        tile = _reduce_groups(tile, LANES, is_maximum)
    elif group_size == MEDIUM_GROUP:
        tile = _reduce_groups(tile, MEDIUM_GROUP, is_maximum)
    return tile
