"""What weights, activations and cached keys and values take in memory."""

import re

from arith.formats import storage_bits

_GROUPED_INTEGER = re.compile(r"(int[48])-g([1-9]\d{0,5})")
_GROUP_SCALE_BITS = 16


def bytes_per_element(number_format: str) -> float:
    """The bytes of one stored value, with its share of its block's scale.

    An integer format may name the group that shares a 16-bit scale, as "int4-g128" does.

    >>> bytes_per_element("bf16"), bytes_per_element("mxfp4"), bytes_per_element("int4-g32")
    (2.0, 0.53125, 0.5625)
    """
    if grouped := _GROUPED_INTEGER.fullmatch(str(number_format).strip().lower()):
        return (storage_bits(grouped[1]) + _GROUP_SCALE_BITS / int(grouped[2])) / 8
    return storage_bits(number_format) / 8
