//! The Parquet pages that lakesh writes and reads itself. The `parquet` crate, by way of delta-rs, is the judge.

use std::fs::File;
use std::sync::Arc;

use lakesh::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::delta_rs;
use crate::support::{Scratch, Sql};

/// More rows than one row group holds.
const ROWS: &str = "
    SELECT value AS id, 'kind-' || (value % 7) AS required, CAST(NULL AS STRING) AS absent,
        CASE WHEN value % 1000 = 1 THEN repeat('é', CAST(value % 3000 / 50 AS INT)) END AS sparse,
        CASE WHEN value < 131072 THEN 'run ' || (value / 777) END AS runs,
        CASE WHEN value % 5 <> 0 THEN md5(CAST(value * 7919 % 100003 / 8 AS STRING)) || (value % 8) END AS many,
        repeat('free text ', 5) || (value * 7919 % 60001) AS free,
        repeat('z', CAST(value / 134999 AS INT)) || md5('a' || value) || md5('b' || value) AS random,
        'order-' || (1000000 + value) AS serial
    FROM range(135000)";

#[test]
fn texts_of_every_shape_read_back_whole_and_in_part() {
    let scratch = Scratch::new();
    let session = scratch.session();
    session.rows(
        "CREATE TABLE texts (id BIGINT, required STRING NOT NULL, absent STRING, sparse STRING, runs STRING,
            many STRING, free STRING, random STRING, serial STRING)",
    );
    session.rows(&format!("INSERT INTO texts {ROWS}"));

    assert!(delta_rs::scan(&scratch.path("lake/texts"), None) == delta_rs::ours(&session, ROWS));
    let few = |source: &str| delta_rs::ours(&session, &format!("SELECT * FROM {source} WHERE id % 250 = 1"));
    assert!(few("texts") == few(&format!("({ROWS})")));

    // The log's bounds must allow for the greatest text, which is in the last row group.
    assert_eq!(session.rows("SELECT id FROM texts WHERE random > 'y'"), ["134999"]);

    let file = File::open(&scratch.files("lake/texts", ".parquet")[0]).unwrap();
    let footer = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap();
    let chunks = footer.row_group(0).columns();
    let has_dictionary: Vec<bool> =
        chunks[1..].iter().map(|chunk| chunk.dictionary_page_offset().is_some()).collect();
    assert_eq!(has_dictionary, [true, true, true, true, true, true, false, false]);

    let sparse = chunks[3].statistics().unwrap();
    assert_eq!((sparse.null_count_opt(), sparse.distinct_count_opt()), (Some(131_072 - 132), Some(3)));
    assert_eq!((sparse.min_bytes_opt(), sparse.min_is_exact()), (Some(&b""[..]), true));
    assert!(sparse.max_bytes_opt().unwrap() > "é".repeat(40).as_bytes() && !sparse.max_is_exact());
}

#[test]
fn a_damaged_header_of_a_page_that_is_skipped_is_an_error_that_names_the_file() {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..20_000));
    let batch = RecordBatch::try_from_iter([("k", numbers.clone()), ("v", numbers)]).unwrap();
    let properties = WriterProperties::builder()
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    let mut bytes = Vec::new();
    let mut writer = ArrowWriter::try_new(&mut bytes, batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    let header = writer.close().unwrap().row_group(0).column(1).data_page_offset() as usize;
    // The page now claims to be of version 2.
    bytes[header + 1] = 6;
    let scratch = Scratch::new();
    scratch.write("damaged.parquet", bytes);

    let query = scratch.expand("SELECT sum(v) FROM '$SCRATCH/damaged.parquet' WHERE k % 200 = 7");
    scratch.run(&["-e", &query]).failure("damaged.parquet as Parquet: one of its pages is damaged");
}
