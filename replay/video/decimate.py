"""Mesh simplification for drawing, which on a CPU takes time in proportion to the triangles.

Each edge collapses onto one of its ends, chosen by Garland and Heckbert's quadric error. The
planes are not weighted by area, so a small face counts as much as a large one and thin parts
survive.

The libraries lose either the shape or the easy install. fast-simplification and pyfqmr aim at a
number of triangles and have no tolerance. They crumple ALOHA's grippers even with more than twice
as many triangles as we keep. meshoptimizer is as good as this module and faster, but its Python
package is a pre-release that needs a C++ compiler. almeshopt, another wrapper, needs NumPy 2.
"""

import mujoco
import numpy as np
from numba import njit
from scipy.sparse import csr_array

from replay.core.arrays import Flags, Floats, Ints

_MIN_FACES = 400  # a smaller mesh is left as it is
_PASSES = 16
_CREASE_COSINE = 0.8  # faces whose normals agree less are not shaded as one surface
_MIN_TURN_COSINE = 0.5  # between a face's normals before and after a collapse


def decimate_meshes(model: mujoco.MjModel, meshes: Ints, tolerance_m: float) -> None:
    """Simplify these meshes in place. Afterwards the model is fit only for drawing."""
    for mesh in meshes:
        start, count = model.mesh_faceadr[mesh], model.mesh_facenum[mesh]
        if count < _MIN_FACES:
            continue
        stored_m = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        stored_index, merged_index = _unique_rows(stored_m)
        vertices_m = stored_m[stored_index].astype(np.float64)
        faces = merged_index[model.mesh_face[start : start + count]]
        faces = simplify_faces(vertices_m, faces, tolerance_m)
        if not len(faces):
            continue
        buffer = model.mesh_normal[model.mesh_normaladr[mesh] :][: model.mesh_normalnum[mesh]]
        normal_index = _store_normals(_corner_normals(vertices_m, faces), buffer)
        model.mesh_face[start : start + len(faces)] = stored_index[faces]
        model.mesh_facenormal[start : start + len(faces)] = normal_index.reshape(-1, 3)
        model.mesh_facenum[mesh] = len(faces)


def simplify_faces(vertices_m: Floats, faces: Ints, tolerance_m: float) -> Ints:
    """Return fewer faces, which use a subset of the same vertices.

    The tolerance limits the root of a vertex's summed squared distances from the planes of all the
    original faces that it replaces.
    """
    has_three_vertices = (faces != np.roll(faces, 1, axis=1)).all(axis=1)
    faces = faces[has_three_vertices]
    quadrics = _vertex_quadrics(vertices_m, faces)
    # The limit rises, so that the cheapest edges go first. The last passes, at the full tolerance,
    # collapse the edges that earlier ones had to skip.
    for limit_m in tolerance_m * np.minimum(np.linspace(0.05, 1.4, _PASSES), 1):
        starts, corners = _corners_by_vertex(faces, len(vertices_m))
        is_removed = _collapse_edges(vertices_m, faces, quadrics, starts, corners, limit_m**2)
        faces = faces[~is_removed]
    return faces


def _store_normals(normals: Floats, buffer: Floats) -> Ints:
    """Write the normals into `buffer`, and return the index of each.

    A compiled model cannot grow, so similar normals are merged until they fit.
    """
    for resolution in 2.0 ** np.arange(8, -2, -1):
        first, index = _unique_rows(np.round(resolution * normals))
        if len(first) <= len(buffer):
            break
    buffer[: len(first)] = normals[first]
    return index


def _unique_rows(vectors: Floats) -> tuple[Ints, Ints]:
    """Return where each distinct vector first occurs, and which of them each row is."""
    # Comparing bytes is quicker than `axis=0`. Adding zero turns -0.0 into 0.0.
    rows = np.ascontiguousarray(vectors + 0).view(f"V{3 * vectors.itemsize}")
    _, first, index = np.unique(rows.ravel(), return_index=True, return_inverse=True)
    return first, index


def _corners_by_vertex(faces: Ints, vertex_count: int) -> tuple[Ints, Ints]:
    """Group the corners, which are indices into the flattened faces, by their vertex.

    The corners of vertex `v` are `corners[starts[v]:starts[v + 1]]`.
    """
    counts = np.bincount(faces.ravel(), minlength=vertex_count)
    return np.r_[0, counts.cumsum()], faces.ravel().argsort()


def _summing_matrix(groups: Ints, group_count: int) -> csr_array:
    """Return the matrix that adds row `i` of an array into row `groups[i]` of the product."""
    count = len(groups)
    return csr_array((np.ones(count), (groups, np.arange(count))), (group_count, count))


def _normalized(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def _area_vectors_m2(vertices_m: Floats, faces: Ints) -> Floats:
    first, second, third = vertices_m[faces.T]
    return np.cross(second - first, third - first) / 2


def _vertex_quadrics(vertices_m: Floats, faces: Ints) -> Floats:
    """Return each vertex's 4 x 4 quadric, summed over the planes of its faces.

    An edge on an open boundary adds a plane at right angles to its face, which holds it in place.
    """
    tails, heads = faces.ravel(), np.roll(faces, -1, axis=1).ravel()
    normals = np.repeat(_normalized(_area_vectors_m2(vertices_m, faces)), 3, axis=0)
    edge_keys = np.minimum(tails, heads) * len(vertices_m) + np.maximum(tails, heads)
    _, edge_index, face_counts = np.unique(edge_keys, return_inverse=True, return_counts=True)
    is_boundary = face_counts[edge_index] == 1
    boundary_edges_m = vertices_m[heads[is_boundary]] - vertices_m[tails[is_boundary]]
    boundary_normals = _normalized(np.cross(boundary_edges_m, normals[is_boundary]))

    vertex_index = np.r_[tails, tails[is_boundary], heads[is_boundary]]
    normals = np.vstack([normals, boundary_normals, boundary_normals])
    planes = np.column_stack([normals, -(normals * vertices_m[vertex_index]).sum(axis=1)])
    products = (planes[:, :, None] * planes[:, None]).reshape(-1, 16)
    return np.reshape(_summing_matrix(vertex_index, len(vertices_m)) @ products, (-1, 4, 4))


def _corner_normals(vertices_m: Floats, faces: Ints) -> Floats:
    """Return each corner's normal, averaged over its vertex's faces but not across a crease.

    The original normals cannot be kept, because those of a thin bevel would shade a wide face.
    """
    areas_m2 = _area_vectors_m2(vertices_m, faces)
    normals = _normalized(areas_m2)
    corner_pairs = _summing_matrix(faces.ravel(), len(vertices_m))[faces.ravel()].tocoo()
    face, neighbour = corner_pairs.row // 3, corner_pairs.col // 3
    is_smooth = (normals[face] * normals[neighbour]).sum(axis=1) > _CREASE_COSINE
    sum_by_corner = _summing_matrix(corner_pairs.row[is_smooth], faces.size)
    return _normalized(sum_by_corner @ areas_m2[neighbour[is_smooth]])


@njit(cache=True, nogil=True)
def _collapse_edges(
    vertices_m: Floats, faces: Ints, quadrics: Floats, starts: Ints, corners: Ints, limit_m2: float
) -> Flags:
    """Collapse each vertex's cheapest edge under the limit, and return which faces are removed.

    No vertex takes part in two collapses. `faces` and `quadrics` are changed in place.
    """
    is_removed, is_used = np.zeros(len(faces), np.bool_), np.zeros(len(vertices_m), np.bool_)
    for vertex in range(len(vertices_m)):
        if is_used[vertex]:
            continue
        own_corners = corners[starts[vertex] : starts[vertex + 1]]
        target, best_m2 = -1, limit_m2
        for corner in own_corners:
            neighbour = faces[corner // 3, (corner + 1) % 3]
            if is_removed[corner // 3] or is_used[neighbour]:
                continue
            error_m2 = _collapse_error_m2(quadrics, vertex, neighbour, vertices_m)
            if error_m2 < best_m2 and not _would_fold(
                vertices_m, faces, is_removed, own_corners, neighbour
            ):
                target, best_m2 = neighbour, error_m2
        if target < 0:
            continue
        for corner in own_corners:
            face = corner // 3
            is_removed[face] |= target in (faces[face, 0], faces[face, 1], faces[face, 2])
            faces[face, corner % 3] = target
        for entry in range(16):
            quadrics[target, entry // 4, entry % 4] += quadrics[vertex, entry // 4, entry % 4]
        is_used[vertex] = is_used[target] = True
    return is_removed


@njit(cache=True, nogil=True)
def _collapse_error_m2(quadrics: Floats, vertex: int, target: int, vertices_m: Floats) -> float:
    """Return the summed squared distances of `target` from the planes of both vertices."""
    point = (vertices_m[target, 0], vertices_m[target, 1], vertices_m[target, 2], 1.0)
    total_m2 = 0.0
    for i in range(4):
        for j in range(4):
            total_m2 += point[i] * (quadrics[vertex, i, j] + quadrics[target, i, j]) * point[j]
    return total_m2


@njit(cache=True, nogil=True)
def _would_fold(
    vertices_m: Floats, faces: Ints, is_removed: Flags, corners: Ints, target: int
) -> bool:
    """Return whether moving these corners to `target` would turn one of their faces too far."""
    for corner in corners:
        face = corner // 3
        second, third = faces[face, (corner + 1) % 3], faces[face, (corner + 2) % 3]
        if is_removed[face] or target in (second, third):
            continue
        ax, ay, az = _cross_edges(vertices_m, faces[face, corner % 3], second, third)
        bx, by, bz = _cross_edges(vertices_m, target, second, third)
        lengths = np.sqrt((ax * ax + ay * ay + az * az) * (bx * bx + by * by + bz * bz))
        if ax * bx + ay * by + az * bz < _MIN_TURN_COSINE * lengths:
            return True
    return False


@njit(cache=True, nogil=True)
def _cross_edges(v: Floats, first: int, second: int, third: int) -> tuple[float, float, float]:
    """Return the cross product of two edges of a triangle. `np.cross` would allocate."""
    ax, ay, az = v[second, 0] - v[first, 0], v[second, 1] - v[first, 1], v[second, 2] - v[first, 2]
    bx, by, bz = v[third, 0] - v[first, 0], v[third, 1] - v[first, 1], v[third, 2] - v[first, 2]
    return ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
