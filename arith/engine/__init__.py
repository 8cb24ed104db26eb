"""The bit-exact arithmetic behind `dot`, `matmul` and `quantize`.

XLA flushes subnormals on some devices, fuses multiplies with adds, and has no 64-bit types by
default. So the engine reads floats through their bits and computes on 32-bit integers.
"""
