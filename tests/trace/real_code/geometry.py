from typing import NamedTuple

import numpy as np
from numpy import arcsin, cos, newaxis, pi, radians, sin, sqrt
from numpy import linalg as la

from real_code.inputs import case

EARTH_RADIUS = 6371.0
CAMERA = np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]])


class Hit(NamedTuple):
    found: np.ndarray
    distance: np.ndarray


@case("f4[n]", "f4[n]", 48.85, 2.35, precision="f4")
def haversine(lat, lon, lat0, lon0):
    lat, lon, lat0, lon0 = map(radians, (lat, lon, lat0, lon0))
    a = sin((lat - lat0) / 2) ** 2 + cos(lat) * cos(lat0) * sin((lon - lon0) / 2) ** 2
    return 2 * EARTH_RADIUS * arcsin(sqrt(a))


@case("f8[m, 3]")
def pairwise_distances(points):
    return la.norm(points[:, newaxis, :] - points[newaxis, :, :], axis=-1)


@case("f8[m, 2]")
def nearest_neighbours(points):
    d2 = np.sum((points[:, None] - points) ** 2, axis=2)
    np.fill_diagonal(d2, np.inf)
    return d2.argmin(1), np.sqrt(d2.min(1))


@case("f4[n, 3]")
def unit_vectors(v):
    length = np.linalg.norm(v, axis=1, keepdims=True)
    length[length == 0] = 1
    return v / length


@case("f8[r, 3]", "<r[r, 3]")
def vertex_normals(vertices, faces):
    corners = vertices[faces]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    total = np.zeros_like(vertices)
    for k in range(3):
        np.add.at(total, faces[:, k], normals)
    return total


@case("f8[r, 4]")
def quaternions_to_matrices(q):
    w, x, y, z = (q / la.norm(q, axis=1)[:, None]).T
    out = np.empty((len(q), 3, 3))
    out[:, 0, 0] = 1 - 2 * (y * y + z * z)
    out[:, 0, 1] = 2 * (x * y - z * w)
    out[:, 0, 2] = 2 * (x * z + y * w)
    out[:, 1, 0] = 2 * (x * y + z * w)
    out[:, 1, 1] = 1 - 2 * (x * x + z * z)
    out[:, 1, 2] = 2 * (y * z - x * w)
    out[:, 2, 0] = 2 * (x * z - y * w)
    out[:, 2, 1] = 2 * (y * z + x * w)
    out[:, 2, 2] = 1 - 2 * (x * x + y * y)
    return out


@case("f8[n, 2]", 0.3)
def rotate(points, angle):
    c, s = np.cos(angle), np.sin(angle)
    centre = points.mean(axis=0)
    return (points - centre).dot(np.array([[c, -s], [s, c]]).T) + centre


@case("positive[n, 3]", "positive[3, 4]")
def project(points, pose):
    homogeneous = np.hstack([points, np.ones((points.shape[0], 1))])
    pixels = (CAMERA @ pose @ homogeneous.T).T
    return pixels[:, :2] / pixels[:, 2:]


@case("f8[n, 3]")
def to_spherical(xyz):
    x, y, z = xyz[..., 0], xyz[..., 1], xyz[..., 2]
    flat = np.hypot(x, y)
    return np.stack((np.hypot(flat, z), np.arctan2(flat, z), np.arctan2(y, x) % (2 * pi)), axis=-1)


@case("f8[n]", "f8[n]")
def polygon_area(x, y):
    return 0.5 * abs(np.dot(x, np.roll(y, 1)) - np.dot(y, np.roll(x, 1)))


@case("f8[n, 2]", "f8[6, 2]")
def points_in_polygon(points, polygon):
    x, y = points.T
    inside = np.zeros(len(points), dtype=bool)
    for i in range(len(polygon)):
        (x1, y1), (x2, y2) = polygon[i - 1], polygon[i]
        inside ^= ((y1 > y) != (y2 > y)) & (x < (x2 - x1) * (y - y1) / (y2 - y1) + x1)
    return inside


@case("unit[m, 4]", "unit[m, 4]")
def box_overlaps(a, b):
    a, b = (np.concatenate([v[:, :2], v[:, :2] + v[:, 2:]], axis=1) for v in (a, b))
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2])
    shared = np.prod(sides.clip(min=0), axis=2)
    area_a, area_b = (np.prod(v[:, 2:] - v[:, :2], axis=1) for v in (a, b))
    return shared / (area_a[:, None] + area_b - shared)


@case("f4[r, 4]", (480, 640))
def corners_of_boxes(boxes, shape):
    out = np.copy(boxes)
    out[..., :2] = boxes[..., :2] - boxes[..., 2:] / 2
    out[..., 2:] = boxes[..., :2] + boxes[..., 2:] / 2
    out[:, [0, 2]] = out[:, [0, 2]].clip(0, shape[1])
    out[:, 1::2] = out[:, 1::2].clip(0, shape[0])
    return out


@case("f8[n, 3]", [0.0, 0.0, -3.0], 1.5)
def ray_sphere(directions, origin, radius):
    origin = np.asarray(origin, dtype=float)
    a = np.einsum("ij,ij->i", directions, directions)
    b = 2 * directions @ origin
    disc = b**2 - 4 * a * (origin.dot(origin) - radius**2)
    found = disc > 0
    distance = np.full(len(directions), np.inf)
    distance[found] = (-b[found] - np.sqrt(disc[found])) / (2 * a[found])
    return Hit(found, distance)


@case("f8[n, 2]", "f8[2]", "f8[2]")
def distance_to_segment(p, a, b):
    t = np.clip(np.dot(p - a, b - a) / np.dot(b - a, b - a), 0.0, 1.0)
    return la.norm(p - (a + np.outer(t, b - a)), axis=1)


@case("f8[n, 3]")
def arc_length(curve):
    lengths = np.sqrt((np.diff(curve, axis=0) ** 2).sum(-1))
    travelled = np.insert(np.cumsum(lengths), 0, 0)
    return travelled / travelled[-1]


@case("f8[4, 2]", "unit[n]", precision="f4")
def bezier(control, t):
    import math

    t = t.reshape(-1, 1)
    degree = len(control) - 1
    return sum(math.comb(degree, k) * t**k * (1 - t) ** (degree - k) * control[k] for k in range(4))


@case("f8[r, 3, 3]")
def determinants(m):
    return np.einsum("ni,ni->n", m[:, 0], np.cross(m[:, 1], m[:, 2])), np.trace(m, 0, 1, 2)


@case("f4[n, 3]", 8)
def voxel_counts(points, cells):
    low, high = points.min(axis=0), points.max(axis=0)
    index = np.floor((points - low) / (high - low) * (cells - 1)).astype(np.int32)
    grid = np.zeros((cells,) * 3, dtype=np.int64)
    np.add.at(grid, tuple(index.T), 1)
    return grid
