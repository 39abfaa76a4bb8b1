"""Print what a reader that is not rowcast finds, as JSON.

Usage: read.py pyarrow FILE | dataset FOLDER | fastavro FILE | duckdb SQL
"""

import json
import sys
from typing import Any


def with_pyarrow(path: str) -> dict[str, Any]:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(path)
    group = file.metadata.row_group(0)
    chunks = [group.column(n) for n in range(group.num_columns)]
    return {
        "columns": [[f.name, str(f.type), f.nullable] for f in file.schema_arrow],
        "rows": [list(row.values()) for row in file.read().to_pylist()],
        "codec": chunks[0].compression,
        "extremes": [[c.statistics.min, c.statistics.max] for c in chunks],
    }


def with_dataset(path: str) -> dict[str, Any]:
    import pyarrow.parquet

    return dict(pyarrow.parquet.read_table(path).to_pydict())


def with_fastavro(path: str) -> dict[str, Any]:
    import fastavro

    with open(path, "rb") as file:
        reader = fastavro.reader(file)
        rows: list[Any] = list(reader)
        return {
            "schema": reader.writer_schema,
            "rows": [list(row.values()) for row in rows],
            "codec": reader.codec,
        }


def with_duckdb(sql: str) -> dict[str, Any]:
    import duckdb

    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET TimeZone = 'UTC'")
    result = database.sql(sql)
    return {
        "columns": [[name, str(t)] for name, t in zip(result.columns, result.types)],
        "rows": result.fetchall(),
    }


READERS = {
    "pyarrow": with_pyarrow,
    "dataset": with_dataset,
    "fastavro": with_fastavro,
    "duckdb": with_duckdb,
}
print(json.dumps(READERS[sys.argv[1]](sys.argv[2]), default=str))
