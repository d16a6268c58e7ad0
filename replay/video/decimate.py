"""Fewer triangles for the same picture: on a CPU, drawing takes time by the triangle.

Edges are collapsed onto one of their ends, by Garland and Heckbert's quadric error. The planes
are not weighted by area, so the error bounds the distance from each, and thin parts survive.
"""

import mujoco
import numpy as np
from numba import njit
from scipy.sparse import csr_array

from replay.core.arrays import Flags, Floats, Ints

_FEWEST_FACES = 400  # of a mesh that is worth it
_PASSES = 16
_CREASE_COSINE = 0.8
_LEAST_COSINE = 0.5  # between a face before a collapse and after it


def decimate_meshes(model: mujoco.MjModel, meshes: Ints, within_m: float) -> None:
    """In place, after which the model is good for drawing only."""
    for mesh in meshes:
        start, count = model.mesh_faceadr[mesh], model.mesh_facenum[mesh]
        if count < _FEWEST_FACES:
            continue
        own = slice(start, start + count)
        stored_m = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        stored_index, welded = _weld(stored_m)
        vertices_m, faces = stored_m[stored_index].astype(np.float64), welded[model.mesh_face[own]]
        kept = simplified(vertices_m, faces, within_m)
        normals = model.mesh_normal[model.mesh_normaladr[mesh] :][: model.mesh_normalnum[mesh]]
        if len(kept):
            model.mesh_face[own][: len(kept)] = stored_index[kept]
            corners = _store(_corner_normals(vertices_m, kept), normals)
            model.mesh_facenormal[own][: len(kept)] = corners.reshape(-1, 3)
            model.mesh_facenum[mesh] = len(kept)


def _store(normals: Floats, room: Floats) -> Ints:
    """Returns where each is. A compiled model cannot grow, so similar ones may have to share."""
    for cells in 2.0 ** np.arange(8, -2, -1):
        first, index = _weld(np.round(cells * normals))
        if len(first) <= len(room):
            break
    room[: len(first)] = normals[first]
    return index


def simplified(vertices_m: Floats, faces: Ints, within_m: float) -> Ints:
    """Faces over some of the same vertices."""
    faces = faces[(faces != np.roll(faces, 1, axis=1)).all(axis=1)]
    quadrics = _quadrics(vertices_m, faces)
    # The cheapest go first, and the last passes take what the earlier ones had to skip.
    for share in np.minimum(np.linspace(0.05, 1.4, _PASSES), 1):
        starts, corners = _corners_by_vertex(faces, len(vertices_m))
        is_gone = _collapse(vertices_m, faces, quadrics, starts, corners, (share * within_m) ** 2)
        faces = faces[~is_gone]
    return faces


def _weld(vertices_m: Floats) -> tuple[Ints, Ints]:
    rows = np.ascontiguousarray(vertices_m + 0).view(f"V{3 * vertices_m.itemsize}")  # no -0.0
    _, first, welded = np.unique(rows.ravel(), return_index=True, return_inverse=True)
    return first, welded


def _corners_by_vertex(faces: Ints, vertices: int) -> tuple[Ints, Ints]:
    """Vertex `v` has `corners[starts[v]:starts[v + 1]]`, which index the flattened faces."""
    counts = np.bincount(faces.ravel(), minlength=vertices)
    return np.r_[0, counts.cumsum()], faces.ravel().argsort()


def _incidence(owners: Ints, vertices: int) -> csr_array:
    count = len(owners)
    return csr_array((np.ones(count), (owners, np.arange(count))), (vertices, count))


def _unit(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


def _areas_m2(vertices_m: Floats, faces: Ints) -> Floats:
    first, second, third = vertices_m[faces.T]
    return np.cross(second - first, third - first) / 2


def _quadrics(vertices_m: Floats, faces: Ints) -> Floats:
    """Each vertex's faces' planes, and on an open rim an upright one that holds the rim."""
    tails, heads = faces.ravel(), np.roll(faces, -1, axis=1).ravel()
    normals = np.repeat(_unit(_areas_m2(vertices_m, faces)), 3, axis=0)
    edges = np.minimum(tails, heads) * len(vertices_m) + np.maximum(tails, heads)
    _, edge, uses = np.unique(edges, return_inverse=True, return_counts=True)
    rim = uses[edge] == 1
    upright = _unit(np.cross(vertices_m[heads[rim]] - vertices_m[tails[rim]], normals[rim]))
    owners, normals = np.r_[tails, tails[rim], heads[rim]], np.vstack([normals, upright, upright])
    planes = np.column_stack([normals, -(normals * vertices_m[owners]).sum(axis=1)])
    products = (planes[:, :, None] * planes[:, None]).reshape(-1, 16)
    return np.reshape(_incidence(owners, len(vertices_m)) @ products, (-1, 4, 4))


def _corner_normals(vertices_m: Floats, faces: Ints) -> Floats:
    """Smooth over the faces round a vertex, but not across a crease.

    The old ones will not do: those of a thin bevel would now shade a wide face.
    """
    areas_m2 = _areas_m2(vertices_m, faces)
    pairs = _incidence(faces.ravel(), len(vertices_m))[faces.ravel()].tocoo()
    normals, own, other = _unit(areas_m2), pairs.row // 3, pairs.col // 3
    is_smooth = (normals[own] * normals[other]).sum(axis=1) > _CREASE_COSINE
    return _unit(_incidence(pairs.row[is_smooth], faces.size) @ areas_m2[other[is_smooth]])


@njit(cache=True, nogil=True)
def _collapse(
    vertices_m: Floats, faces: Ints, quadrics: Floats, starts: Ints, corners: Ints, most_m2: float
) -> Flags:
    """One pass, in which no vertex takes part twice. It changes `faces` and `quadrics`."""
    is_gone, is_used = np.zeros(len(faces), np.bool_), np.zeros(len(vertices_m), np.bool_)
    for vertex in range(len(vertices_m)):
        own, target, least_m2 = corners[starts[vertex] : starts[vertex + 1]], -1, most_m2
        if is_used[vertex]:
            continue
        for corner in own:
            other = faces[corner // 3, (corner + 1) % 3]
            if is_gone[corner // 3] or is_used[other]:
                continue
            error_m2 = _error_m2(quadrics, vertex, other, vertices_m)
            if error_m2 < least_m2 and not _folds(vertices_m, faces, is_gone, own, other):
                target, least_m2 = other, error_m2
        if target < 0:
            continue
        for corner in own:
            face = corner // 3
            is_gone[face] |= target in (faces[face, 0], faces[face, 1], faces[face, 2])
            faces[face, corner % 3] = target
        for entry in range(16):
            quadrics[target, entry // 4, entry % 4] += quadrics[vertex, entry // 4, entry % 4]
        is_used[vertex] = is_used[target] = True
    return is_gone


@njit(cache=True, nogil=True)
def _error_m2(quadrics: Floats, vertex: int, target: int, vertices_m: Floats) -> float:
    point, total = (vertices_m[target, 0], vertices_m[target, 1], vertices_m[target, 2], 1.0), 0.0
    for i in range(4):
        for j in range(4):
            total += point[i] * (quadrics[vertex, i, j] + quadrics[target, i, j]) * point[j]
    return total


@njit(cache=True, nogil=True)
def _folds(vertices_m: Floats, faces: Ints, is_gone: Flags, own: Ints, target: int) -> bool:
    """Whether moving these corners to `target` would turn one of their faces too far."""
    for corner in own:
        face = corner // 3
        second, third = faces[face, (corner + 1) % 3], faces[face, (corner + 2) % 3]
        if is_gone[face] or target in (second, third):
            continue
        ax, ay, az = _area_m2(vertices_m, faces[face, corner % 3], second, third)
        bx, by, bz = _area_m2(vertices_m, target, second, third)
        lengths = np.sqrt((ax * ax + ay * ay + az * az) * (bx * bx + by * by + bz * bz))
        if ax * bx + ay * by + az * bz < _LEAST_COSINE * lengths:
            return True
    return False


@njit(cache=True, nogil=True)
def _area_m2(v: Floats, first: int, second: int, third: int) -> tuple[float, float, float]:
    """Twice a triangle's, as a vector. `np.cross` would allocate."""
    ax, ay, az = v[second, 0] - v[first, 0], v[second, 1] - v[first, 1], v[second, 2] - v[first, 2]
    bx, by, bz = v[third, 0] - v[first, 0], v[third, 1] - v[first, 1], v[third, 2] - v[first, 2]
    return ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
