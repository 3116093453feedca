"""Parquet files, whose size on disk says little of their size in memory."""

import pyarrow as pa
import pyarrow.parquet as pq

from marksheet.datasets.own.limits import MOST_ROWS, MOST_UNPACKED_BYTES, check_size
from marksheet.datasets.own.table import Table, keyed_headers
from marksheet.datasets.own.text_formats import from_records
from marksheet.errors import DataError

_BATCH = 64


def read_parquet(content: bytes, shown_as: str) -> Table:
    records: list[object] = []
    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        check_size(file.metadata.num_rows, MOST_ROWS, "rows", shown_as)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        stated = sum(group.total_byte_size for group in groups)
        check_size(stated, MOST_UNPACKED_BYTES, "bytes unpacked", shown_as)
        # pandas stores row numbers under this name, and they are no slice.
        names = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
        keyed_headers(names, shown_as)
        unpacked = 0
        for batch in file.iter_batches(_BATCH, columns=names, use_threads=False):
            unpacked += batch.nbytes  # the stated size counts a repeated value once
            check_size(unpacked, MOST_UNPACKED_BYTES, "bytes unpacked", shown_as)
            # Widened to a Python float, a 32-bit 0.1 would read 0.100000001490116.
            columns = [c.cast(pa.string()) if c.type == pa.float32() else c for c in batch.columns]
            records += pa.record_batch(columns, names=batch.schema.names).to_pylist()
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise DataError(f"{shown_as} is truncated, or is not Parquet. Export it again.") from error
    return from_records([(f"{shown_as}, row {n}", r) for n, r in enumerate(records, 1)], shown_as)
