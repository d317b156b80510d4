"""Decode Image and CompressedImage messages."""

import io
import re
import struct
from typing import Any

import numpy as np

from subjmap.arrays import Array
from subjmap.readers.images import read_image

OPENCV_TYPES = {
    "8u": "u1",
    "8s": "i1",
    "16u": "u2",
    "16s": "i2",
    "32s": "i4",
    "32f": "f4",
    "64f": "f8",
}
# The byte offsets of Y, U and V in a group of two pixels.
PACKED_YUV_OFFSETS = {
    "yuv422": (1, 0, 2),
    "uyvy": (1, 0, 2),
    "yuv422_yuy2": (0, 1, 3),
    "yuyv": (0, 1, 3),
}
# The subsampling of the chroma plane, and the offset of U in it.
PLANAR_YUV_LAYOUTS = {"nv12": (2, 0), "nv21": (2, 1), "nv24": (1, 0)}
YUV_TO_RGB = np.array([[1.164, 0, 1.596], [1.164, -0.392, -0.813], [1.164, 2.017, 0]])  # BT.601
DEPTH_HEADER = struct.Struct("<iff")  # compressedDepth: a format, and two quantization parameters


def decode_image(message: Any) -> Array:
    """Return (H, W) grey or depth values, or (H, W, 3) RGB values. A missing depth is 0."""
    pixels = _decode_raw(message) if hasattr(message, "encoding") else _decode_compressed(message)
    return np.nan_to_num(pixels, posinf=0, neginf=0) if pixels.dtype.kind == "f" else pixels


def _decode_compressed(message: Any) -> Array:
    description, data = message.format.lower(), message.data.tobytes()
    if "compresseddepth" not in description:
        return read_image(io.BytesIO(data))
    if "rvl" in description:
        raise ValueError("its depth images use the RVL codec; record them with PNG compression")
    has_header = not data.startswith(b"\x89PNG")
    pixels = read_image(io.BytesIO(data[DEPTH_HEADER.size * has_header :]))
    if not (has_header and description.startswith("32f")):
        return pixels
    _, scale, offset = DEPTH_HEADER.unpack_from(data)  # The PNG holds quantized inverse depth.
    depths = np.zeros(pixels.shape, np.float32)
    return np.divide(scale, pixels - np.float32(offset), out=depths, where=pixels > 0)


def _decode_raw(message: Any) -> Array:
    encoding = message.encoding.lower()
    if match := re.fullmatch(r"(mono|rgba?|bgra?|bayer_([rgb]{4}))(8|16)", encoding):
        order, code = match[1], OPENCV_TYPES[f"{match[3]}u"]
        if order == "mono" or match[2]:
            plane = _read_pixels(message, code, 1)[..., 0]
            return _demosaic(plane, match[2]) if match[2] else plane
        return _read_pixels(message, code, len(order))[..., [order.index(c) for c in "rgb"]]
    if (match := re.fullmatch(r"(\d+[usf])c([1-4]?)", encoding)) and match[1] in OPENCV_TYPES:
        pixels = _read_pixels(message, OPENCV_TYPES[match[1]], int(match[2] or 1))
        channel_count = pixels.shape[2]  # OpenCV's colour order is BGR.
        return (
            pixels[..., 0]
            if channel_count == 1
            else pixels[..., 2::-1]
            if channel_count > 2
            else pixels
        )
    if encoding in PACKED_YUV_OFFSETS:
        rows = _read_pixels(message, "u1", 2).reshape(message.height, -1)
        y, u, v = PACKED_YUV_OFFSETS[encoding]
        return _convert_yuv(rows[:, y::2], rows[:, u::4].repeat(2, 1), rows[:, v::4].repeat(2, 1))
    if encoding in PLANAR_YUV_LAYOUTS:
        factor, u = PLANAR_YUV_LAYOUTS[encoding]
        luma, chroma = np.split(message.data, [message.height * message.step])
        chroma = chroma.reshape(message.height // factor, -1, 2)[:, : message.width // factor]
        chroma = chroma.repeat(factor, 0).repeat(factor, 1)
        luma = luma.reshape(message.height, -1)[:, : message.width]
        return _convert_yuv(luma, chroma[..., u], chroma[..., 1 - u])
    raise ValueError(
        f"its images have the encoding {message.encoding!r}, which sensor_msgs does not define"
    )


def _read_pixels(message: Any, code: str, channel_count: int) -> Array:
    dtype = np.dtype((">" if message.is_bigendian else "<") + code)
    rows = message.data.reshape(message.height, -1)  # Rows may be padded beyond their pixels.
    rows = np.ascontiguousarray(rows[:, : message.width * channel_count * dtype.itemsize])
    return rows.view(dtype).reshape(message.height, message.width, channel_count).astype(code)


def _demosaic(mosaic: Array, pattern: str) -> Array:
    """Give each pixel the colour of its 2 × 2 cell."""
    height, width = mosaic.shape
    padded = np.pad(mosaic, ((0, height % 2), (0, width % 2)), mode="reflect")
    sites = [padded[index // 2 :: 2, index % 2 :: 2] for index in range(4)]
    channels = [
        np.mean(
            [site for site, colour in zip(sites, pattern, strict=True) if colour == channel], axis=0
        )
        for channel in "rgb"
    ]
    return np.dstack(channels).astype(mosaic.dtype).repeat(2, 0).repeat(2, 1)[:height, :width]


def _convert_yuv(y: Array, u: Array, v: Array) -> Array:
    centred = np.dstack([y, u, v]) - np.array([16.0, 128.0, 128.0])
    return np.asarray(np.clip(centred @ YUV_TO_RGB.T, 0, 255).round().astype(np.uint8))
