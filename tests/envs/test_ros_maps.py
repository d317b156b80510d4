"""map_server converts each YAML scalar by its key, whatever type YAML itself would give it."""

import numpy as np
import pytest
from PIL import Image

from subjmap_envs.ros_maps import read_ros_map

TEXT = "image: 1.pgm\nresolution: 0.5\norigin: [-1.0, 0, 0]\nnegate: 0\nfree_thresh: 0.2\n"


@pytest.fixture
def read_map(tmp_path):
    def read(text):
        Image.fromarray(np.array([[254, 254, 0]], np.uint8)).save(tmp_path / "1.pgm")
        (tmp_path / "map.yaml").write_text(text)
        return read_ros_map(tmp_path / "map.yaml")

    return read


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.5", "5e-1"),
        ("0.2", "'0.2'"),
        ("-1.0", "-1e0"),
        ("negate: 0", 'negate: "0"'),
        ("negate: 0", "negate: False\nmode: Trinary"),
        ("image", "%YAML:1.0\n---\nimage"),
    ],
)
def test_scalar_spellings_give_the_same_map(read_map, old, new):
    ranges = read_map(TEXT.replace(old, new)).cast([(-0.75, 0.25)], [0, np.pi / 2])
    np.testing.assert_allclose(ranges, [[0.75, 0.25]], atol=1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5", "0,5", "resolution must be a number like 0.05, not '0,5'"),
        ("0.2", "19.6", "free_thresh must be above 0 and at most 1"),
        ("negate: 0", "Negate: 1", "must be spelled 'negate'"),
        ("resolution", "scale", r"lacks the keys \['resolution'\]"),
    ],
)
def test_invalid_value_is_named(read_map, old, new, message):
    with pytest.raises(ValueError, match=message):
        read_map(TEXT.replace(old, new))
