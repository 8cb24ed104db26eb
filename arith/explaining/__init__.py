"""One dot product followed term by term in exact rationals, with every loss written down."""

from arith.explaining.explanation import Explanation, explain

__all__ = ["Explanation", "explain"]
