import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from real_code.inputs import case

MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
STD = np.array([0.229, 0.224, 0.225], dtype=np.float32)
PALETTE = (np.arange(30).reshape(10, 3) * 8).astype(np.uint8)


@case("u1[m, m, 3]")
def preprocess(image):
    x = (image[:, :, ::-1].astype("float32") / 255.0 - MEAN) / STD
    return np.ascontiguousarray(np.expand_dims(x.transpose(2, 0, 1), 0))


@case("u1[m, m, 3]")
def grey(image):
    return np.dot(image[..., :3], [0.299, 0.587, 0.114])


@case("u1[m, m, 4]", "u1[m, m, 3]")
def composite(front, back):
    alpha = front[..., 3:4] / 255
    return (front[..., :3] * alpha + back * (1 - alpha)).round().astype(np.uint8)


@case("unit[m, m, 3]")
def srgb_to_linear(image):
    out = image.copy()
    bright = out > 0.04045
    out[bright] = np.power((out[bright] + 0.055) / 1.055, 2.4)
    out[~bright] /= 12.92
    return out


@case("unit[m, m, 3]")
def rgb_to_hsv(rgb):
    value, spread = rgb.max(-1), np.ptp(rgb, -1)
    out = np.zeros_like(rgb)
    for k in range(3):
        top = (rgb[..., k] == value) & (spread > 0)
        out[top, 0] = 2 * k + (rgb[top, (k + 1) % 3] - rgb[top, (k + 2) % 3]) / spread[top]
    out[..., 0] = (out[..., 0] / 6.0) % 1.0
    out[..., 1] = np.divide(spread, value, out=np.zeros_like(value), where=value != 0)
    out[..., 2] = value
    return out


@case("unit[m, m, 3]")
def hsv_to_rgb(hsv):
    h, s, v = np.moveaxis(hsv, -1, 0)
    sector = (h * 6).astype(int)
    f = h * 6 - sector
    p, q, t = v * (1 - s), v * (1 - s * f), v * (1 - s * (1 - f))
    orders = ([v, q, p, p, t, v], [t, v, v, q, p, p], [p, p, t, v, v, q])
    return np.dstack([np.choose(sector % 6, order) for order in orders])


@case("f4[m, m]")
def sobel(image):
    kernel = np.array([[1, 0, -1], [2, 0, -2], [1, 0, -1]], dtype=image.dtype)
    padded = np.pad(image, 1, mode="edge")
    height, width = image.shape
    gx, gy = np.zeros_like(image), np.zeros_like(image)
    for i, j in np.ndindex(3, 3):
        patch = padded[i : i + height, j : j + width]
        gx += kernel[i, j] * patch
        gy += kernel[j, i] * patch
    return np.hypot(gx, gy)


@case("f4[m, m]", "f4[5, 5]")
def filter_by_windows(image, kernel):
    return np.einsum("ijkl,kl->ij", sliding_window_view(image, kernel.shape), kernel)


@case("f4[m, m]", 3)
def dilate_by_strides(image, size):
    shape = (image.shape[0] - size + 1, image.shape[1] - size + 1, size, size)
    return as_strided(image, shape=shape, strides=image.strides * 2).max(axis=(2, 3))


@case("f4[m, m]", 2)
def pool(image, k):
    h, w = (extent // k for extent in image.shape)
    blocks = image[: h * k, : w * k].reshape(h, k, w, k)
    return blocks.max(axis=(1, 3)), blocks.mean(3).mean(1)


@case("u1[m, m]", 3)
def box_blur(image, radius):
    table = np.pad(image, (radius + 1, radius), "reflect").cumsum(0).cumsum(1)
    k = 2 * radius + 1
    return (table[k:, k:] + table[:-k, :-k] - table[:-k, k:] - table[k:, :-k]) // k**2


@case("u1[m, m]")
def equalise(image):
    cdf = np.bincount(image.ravel(), minlength=256).cumsum()
    table = np.uint8(255 * (cdf - cdf.min()) / (cdf.max() - cdf.min()))
    return table[image]


@case("u1[m, m]")
def otsu(image):
    counts, edges = np.histogram(image, bins=256, range=(0, 256))
    weight = np.cumsum(counts) / image.size
    mean = np.cumsum(counts * edges[:-1]) / image.size
    with np.errstate(divide="ignore", invalid="ignore"):
        between = np.nan_to_num((mean[-1] * weight - mean) ** 2 / (weight * (1 - weight)))
    return image > np.argmax(between[:-1])


@case("u1[m, m]", 2.2)
def gamma_table(image, gamma):
    table = np.array([(i / 255.0) ** (1 / gamma) * 255 for i in range(256)]).astype("uint8")
    return np.take(table, image)


@case("f4[m, m]", 1.5)
def bilinear_resize(image, zoom):
    h, w = image.shape
    y, x = np.linspace(0, h - 1, int(h * zoom)), np.linspace(0, w - 1, int(w * zoom))
    y0, x0 = np.floor(y).astype(int), np.floor(x).astype(int)
    y1, x1 = np.minimum(y0 + 1, h - 1), np.minimum(x0 + 1, w - 1)
    dy, dx = (y - y0)[:, None], x - x0
    top = image[np.ix_(y0, x0)] * (1 - dx) + image[np.ix_(y0, x1)] * dx
    bottom = image[y1][:, x0] * (1 - dx) + image[y1][:, x1] * dx
    return top * (1 - dy) + bottom * dy


@case("u1[m, m, 3]", "f4[m, m, 2]")
def warp(image, flow):
    h, w = image.shape[:2]
    rows, cols = np.mgrid[0:h, 0:w]
    rows = np.clip(np.rint(rows + flow[..., 0]), 0, h - 1).astype(np.intp)
    cols = np.clip(np.rint(cols + flow[..., 1]), 0, w - 1).astype(np.intp)
    return image[rows, cols]


@case("<10[m, m]")
def colour_labels(labels):
    out = np.zeros((*labels.shape, 3), np.uint8)
    for label, colour in enumerate(PALETTE):
        out[labels == label] = colour
    return out


@case("unit[m, m, 3]", 0.4)
def vignette(image, strength):
    h, w, _ = image.shape
    y, x = np.ogrid[:h, :w]
    r2 = ((x - w / 2) ** 2 + (y - h / 2) ** 2) / (min(h, w) / 2) ** 2
    image *= np.exp(-strength * r2)[..., None]
    image[r2 > 1] = (0, 0, 0)


@case("u1[m, m]", "u1[m, m]")
def psnr(a, b):
    import math

    mse = np.mean((a.astype(np.float64) - b.astype(np.float64)) ** 2)
    return 20 * math.log10(255.0 / math.sqrt(mse))


@case("bool[m, m]")
def life(board):
    shifts = [(i, j) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j]
    count = sum(np.roll(np.roll(board, i, 0), j, 1) for i, j in shifts)
    return (count == 3) | (board & (count == 2))


@case("bool[m, m]")
def bounding_box_and_centre(mask):
    rows, cols = np.where(mask)
    return (rows.min(), rows.max(), cols.min(), cols.max()), (rows.mean(), cols.mean())


@case("u1[m, m]")
def local_binary_pattern(image):
    centre = image[1:-1, 1:-1]
    code = np.zeros(centre.shape, np.uint8)
    h, w = centre.shape
    for bit, (i, j) in enumerate([(0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)]):
        code |= (image[i : i + h, j : j + w] >= centre).astype(np.uint8) << bit
    return code


@case("u1[m, m, 3]")
def pack_565_and_double(image):
    r, g, b = (image[:, :, k].astype(np.uint16) for k in range(3))
    return ((r >> 3) << 11 | (g >> 2) << 5 | b >> 3).repeat(2, axis=0).repeat(2, axis=1)


@case("f4[m, m]")
def total_variation_step(u):
    gx, gy = np.zeros_like(u), np.zeros_like(u)
    gx[:-1] = np.diff(u, axis=0)
    gy[:, :-1] = np.diff(u, axis=1)
    size = np.sqrt(gx**2 + gy**2 + 1e-2)
    gx /= size
    gy /= size
    div = gx + gy
    div[1:] -= gx[:-1]
    div[:, 1:] -= gy[:, :-1]
    return u + 0.1 * div, size.sum()
