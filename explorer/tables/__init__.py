"""Tables of designs, written and read in chunks as CSV or Parquet."""

from explorer.tables.files import open_table, write_table
from explorer.tables.table import Categorical, Chunk, Table, memory_table

__all__ = ["Categorical", "Chunk", "Table", "memory_table", "open_table", "write_table"]
