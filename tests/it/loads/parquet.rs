//! Parquet files whose footers miscount their rows, or name a column twice.

use std::sync::Arc;

use lakesh::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;
use serde_json::json;

use super::Lake;
use crate::support::Sql;

/// The numbers 1 to 50 in row groups of 30 and 20, with `claimed` in place of one count in the
/// footer: 50 for the total, or 20 for the second row group.
fn miscounted(count: u8, claimed: u8) -> Vec<u8> {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(1..=50));
    let batch = RecordBatch::try_from_iter([("n", numbers)]).unwrap();
    let properties = WriterProperties::builder().set_max_row_group_row_count(Some(30)).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    let mut bytes = writer.into_inner().unwrap();
    // In Thrift's compact form, 0x16 starts a 64-bit field, and a small number is stored doubled.
    // A row group's count comes after those of its columns.
    let at = bytes.windows(2).rposition(|pair| pair == [0x16, count * 2]).unwrap();
    bytes[at + 1] = claimed * 2;
    bytes
}

/// Makes a Delta table of one file. `logged` is the count of rows in its statistics.
fn table_of(lake: &Lake, table: &str, file: &[u8], logged: Option<u8>) {
    lake.rows(&format!("CREATE TABLE {table} (n BIGINT)"));
    lake.scratch.write(&format!("lake/{table}/a.parquet"), file);
    let stats = logged.map(|rows| json!({"numRecords": rows, "nullCount": {"n": 0}}).to_string());
    let add = json!({"add": {"path": "a.parquet", "partitionValues": {}, "size": file.len(),
                             "modificationTime": 1, "dataChange": true, "stats": stats}});
    lake.scratch.write(&format!("lake/{table}/_delta_log/00000000000000000001.json"), add.to_string());
}

#[test]
fn a_wrong_total_loses_no_row() {
    for claimed in [0, 7, 63] {
        let lake = Lake::with(&[]);
        let file = miscounted(50, claimed);
        assert_eq!(lake.load("a.parquet", &file, "loaded"), "Success 50 50 0 0");
        table_of(&lake, "uncounted", &file, None);
        table_of(&lake, "counted", &file, Some(50));
        table_of(&lake, "zero", &file, Some(0));
        for source in ["'$SCRATCH/a.parquet'", "loaded", "uncounted", "counted", "zero"] {
            assert_eq!(lake.query(&format!("SELECT count(*) FROM {source}")), ["50"], "{source}");
            assert_eq!(lake.query(&format!("SELECT sum(n) FROM {source}")), ["1275"], "{source}");
            assert_eq!(lake.query(&format!("SELECT count(*) FROM {source} WHERE n > 5")), ["45"], "{source}");
        }
    }
}

#[test]
fn a_count_that_would_lose_rows_is_refused() {
    let lake = Lake::with(&[]);
    lake.refuses("a.parquet", miscounted(20, 5), "t", "5 rows, but 20 values");
    table_of(&lake, "short", &miscounted(50, 7), Some(7));
    // Seven rows match, which by the log's count would be the whole file.
    lake.session.fails("DELETE FROM short WHERE n <= 7", "it has 50 rows, and the log says 7");
}

#[test]
fn two_columns_of_one_name_are_refused() {
    let column = |value: i64| ("n", Arc::new(Int64Array::from(vec![value])) as ArrayRef);
    let batch = RecordBatch::try_from_iter([column(1), column(2)]).unwrap();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    Lake::with(&[]).refuses("a.parquet", writer.into_inner().unwrap(), "t", "two columns named n");
}
