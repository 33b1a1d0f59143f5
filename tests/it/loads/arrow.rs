//! Arrow IPC: files, streams, pipes and `--format arrow`.

use std::sync::Arc;

use lakesh::arrow::array::{ArrayRef, DictionaryArray, LargeStringArray, RecordBatch, TimestampSecondArray};
use lakesh::arrow::datatypes::{DataType, Int8Type};
use lakesh::arrow::ipc::CompressionType;
use lakesh::arrow::ipc::reader::{FileReader, StreamReader};
use lakesh::arrow::ipc::writer::{IpcWriteOptions, StreamWriter};

use super::Lake;
use crate::support::{Scratch, Sql};

/// A compressed stream, in encodings that tables do not have.
fn foreign_stream() -> Vec<u8> {
    let columns: [(&str, ArrayRef); 3] = [
        ("shop", Arc::new(DictionaryArray::<Int8Type>::from_iter([Some("north"), None]))),
        ("item", Arc::new(LargeStringArray::from(vec!["mug".repeat(50), "pot".into()]))),
        ("seen", Arc::new(TimestampSecondArray::from(vec![0, 60]).with_timezone("Asia/Seoul"))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD)).unwrap();
    let mut writer = StreamWriter::try_new_with_options(Vec::new(), &batch.schema(), options).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

#[test]
fn every_type_survives_both_forms() {
    let lake = Lake::with(&[
        "CREATE TABLE t AS SELECT 9007199254740993 AS n, CAST('1.25' AS DECIMAL(9, 2)) AS m, 'é' AS s,
         TIMESTAMP '0001-01-01' AS t, DATE '2025-03-01' AS d, ['a', NULL] AS l, {x: 'y'} AS r, MAP {'k': 1} AS kv",
        "INSERT INTO t (n) VALUES (NULL)",
    ]);
    for name in ["t.arrow", "t.arrows", "t.ipc", "t.feather", "t.arrow.gz"] {
        lake.query(&format!("COPY t TO '$SCRATCH/{name}'"));
        lake.query(&format!("LOAD '$SCRATCH/{name}' INTO u"));
        assert_eq!(lake.types("u"), lake.types("t"));
        assert_eq!(lake.rows("FROM u"), lake.rows("FROM t"));
        assert_eq!(lake.query(&format!("FROM '$SCRATCH/{name}'")), lake.rows("FROM t"));
        lake.rows("DROP TABLE u");
    }
    let open = |name| std::fs::File::open(lake.scratch.path(name)).unwrap();
    assert_eq!(
        *FileReader::try_new(open("t.feather"), None).unwrap().schema().field(2).data_type(),
        DataType::Utf8
    );
    assert!(StreamReader::try_new(open("t.arrows"), None).is_ok());
}

#[test]
fn standard_input_is_known_for_arrow_by_its_first_bytes() {
    let scratch = Scratch::new();
    scratch.run_with_input(&["-e", "LOAD STDIN INTO t"], foreign_stream()).success();
    assert_eq!(
        scratch.csv("SELECT shop, length(item), seen FROM t"),
        "north,150,1970-01-01T00:00:00.000Z\n,3,1970-01-01T00:01:00.000Z\n"
    );
}

#[test]
fn the_format_arrow_prints_a_stream_for_each_query_and_nothing_else() {
    let scratch = Scratch::new();
    let script = "CREATE TABLE t AS SELECT 1 AS a; INSERT INTO t VALUES (2); SELECT sum(a) AS a FROM t; SELECT 'x' AS b";
    let output = scratch.command().args(["--format", "arrow", "-e", script]).output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().contains("num_inserted_rows"));
    assert_eq!(StreamReader::try_new(&output.stdout[..], None).unwrap().schema().field(0).name(), "a");
    scratch.write("out", output.stdout);
    assert_eq!(scratch.csv("FROM read_arrow('out')"), "3,\n,x\n");
}

#[test]
fn damage_is_an_error_and_a_missing_end_is_a_warning() {
    let lake = Lake::with(&[]);
    let stream = foreign_stream();
    lake.refuses("cut.arrows", &stream[..stream.len() - 20], "t", "cut short or damaged");
    lake.refuses("text.arrow", "a,b\n1,2\n", "t", "not an Arrow IPC file");
    lake.load("open.arrows", &stream[..stream.len() - 8], "t");
    assert!(lake.warnings().contains("no end marker"));
    for at in (0..stream.len()).step_by(7) {
        let mut damaged = stream.clone();
        damaged[at] ^= 0x7f;
        let path = lake.scratch.write("damaged.arrows", damaged);
        if let Err(error) = lake.session.cells(&format!("FROM '{}'", path.display())) {
            assert_ne!(error.kind(), lakesh::ErrorKind::Internal, "byte {at}: {error}");
        }
    }
}
