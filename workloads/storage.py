"""What weights, activations and cached keys and values take in memory."""

from arith.formats import storage_bits


def bytes_per_element(number_format: str) -> float:
    """The bytes of one stored value, with its share of its block's scale.

    >>> bytes_per_element("bf16"), bytes_per_element("mxfp4")
    (2.0, 0.53125)
    """
    return storage_bits(number_format) / 8
