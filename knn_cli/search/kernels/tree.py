"""Candidate generation in few dimensions: each query traverses a tree of bounding boxes."""

import numpy as np

from knn_cli.search.kernels.base import CompiledGenerator
from knn_cli.search.kernels.leaves import build_box_tree, compute_leaf_corners, pack_leaves
from knn_cli.search.kernels.partition import MAX_DEPTH, partition_points
from knn_cli.search.kernels.scan import CandidateBuffers, FullCoordinates, GroupCodes, search_tree
from knn_cli.search.kernels.simd import LANES
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext


class BoxTreeGenerator(CompiledGenerator):
    overflow_capacity = 1000

    def _build_index(self, coordinates: Array, context: ExecutionContext) -> None:
        points = self.sketch.project_coordinates(coordinates, context)
        leaf_size = 40 if points.shape[1] <= 4 else 64
        partition = partition_points(points, leaf_size, self.transform.caps, context)
        self.box_groups = self._find_cell_groups(partition, partition.edges[:, :-1], partition.edges[:, 1:])
        self.leaves = pack_leaves(partition, context)
        self.boxes = build_box_tree(partition, compute_leaf_corners(self.leaves, context))

    def _get_batch_size(self) -> int:
        return 4096

    def _fill_buffers(
        self,
        queries: Array,
        buffers: CandidateBuffers,
        full_coordinates: FullCoordinates | None,
        groups: GroupCodes | None,
    ) -> None:
        node_stack = np.empty(MAX_DEPTH, np.intp)
        bound_stack = np.empty((MAX_DEPTH, LANES), np.float32)
        search_tree(
            self.norm, self.leaves, self.boxes, queries, buffers, full_coordinates, groups, node_stack, bound_stack
        )
