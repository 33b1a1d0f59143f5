//! Liquid clustering, statistics, and the partition values that a table wants in its files.

use std::sync::Arc;

use lakesh::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use serde_json::{Value, json};

use super::{Table, parsed};
use crate::support::Sql;

fn clustered_by(columns: Value) -> Table {
    let inner = json!({"type": "struct", "fields": [{"name": "x", "type": "long", "nullable": true, "metadata": {}}]});
    let table = Table::foreign(
        &["clustering", "domainMetadata"],
        json!([["id", "long"], ["who", "string"], ["s", inner]]),
        &[],
        json!({"delta.dataSkippingNumIndexedCols": "0", "delta.checkpointInterval": "4"}),
    );
    let configuration = json!({"clusteringColumns": columns}).to_string();
    table.commit(&[json!({"domainMetadata": {"domain": "delta.clustering", "configuration": configuration, "removed": false}})]);
    table
}

#[test]
fn clustering_outlives_every_write() {
    let table = clustered_by(json!(["who"]));
    table.take_every_write(|_| drop(table.agreed()));
    table.rows("INSERT INTO t (id, who) VALUES (1, 'q'), (2, 'p')");
    let stats = json!({"numRecords": 2, "minValues": {"who": "p"}, "maxValues": {"who": "q"}, "nullCount": {"who": 0}});
    assert_eq!(parsed(&table.last("add")[0]["stats"]), stats);
    table.fails("ALTER TABLE t DROP COLUMN who", "liquid clustering needs that column");
    table.fails("OPTIMIZE t PARTITIONED BY (id)", "cannot have partition columns");
    table.rows("CREATE OR REPLACE TABLE t (n INT)");
    assert_eq!(parsed(&table.last("domainMetadata")[0]["configuration"]), json!({"clusteringColumns": []}));
}

#[test]
fn optimize_sorts_by_the_clustering_columns_and_leaves_what_is_clustered() {
    let table = clustered_by(json!([["s", "x"], ["id"]]));
    let ids = |ids: &[i64]| {
        RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(ids.to_vec())) as ArrayRef)]).unwrap()
    };
    let mut clustered = table.file("b.parquet", &ids(&[9, 8]));
    clustered["add"]["clusteringProvider"] = "liquid".into();
    table.commit(&[table.file("a.parquet", &ids(&[3, 1, 2])), clustered]);
    table.rows("INSERT INTO t (id, s) VALUES (4, {x: 7}), (5, {x: 6})");
    table.rows("OPTIMIZE t");
    assert_eq!(table.last("remove").len(), 2);
    let add = &table.last("add")[0];
    let in_file = table.rows(&format!("SELECT id FROM '$LAKE/t/{}'", add["path"].as_str().unwrap()));
    assert_eq!(in_file, ["1", "2", "3", "5", "4"]);
    assert_eq!(parsed(&add["stats"])["nullCount"], json!({"id": 0, "s": {"x": 3}}));
    assert_eq!(table.cells("OPTIMIZE t").unwrap()[0][1], "0");
}

#[test]
fn statistics_follow_the_properties() {
    let table = Table::made_by("CREATE TABLE t (a INT, s STRUCT<x INT, y STRING>, z INT)");
    let maxima = |change: &str| {
        table.csv(&format!("ALTER TABLE t {change}; INSERT INTO t VALUES (1, (2, 'y'), 3)"));
        parsed(&table.last("add")[0]["stats"])["maxValues"].take()
    };
    assert_eq!(maxima("ALTER COLUMN a COMMENT ''"), json!({"a": 1, "s": {"x": 2, "y": "y"}, "z": 3}));
    assert_eq!(
        maxima("SET TBLPROPERTIES ('delta.dataSkippingNumIndexedCols' = 2)"),
        json!({"a": 1, "s": {"x": 2}})
    );
    assert_eq!(
        maxima("SET TBLPROPERTIES ('delta.dataSkippingStatsColumns' = 'z, s.y')"),
        json!({"s": {"y": "y"}, "z": 3})
    );
    assert_eq!(maxima("RENAME COLUMN s.y TO w"), json!({"s": {"w": "y"}, "z": 3}));
    table.fails("ALTER TABLE t SET TBLPROPERTIES ('delta.dataSkippingStatsColumns' = 'q')", "no column q");
    table.agreed();
}

#[test]
fn materialized_partition_columns_come_last_in_each_file() {
    let columns = json!([["who", "string"], ["id", "long"]]);
    let table = Table::foreign(&["materializePartitionColumns"], columns, &["who"], json!({}));
    table.take_every_write(|_| {
        table.agreed();
        assert!(table.last("add").iter().all(|add| table.leaves(add) == ["id", "who"]));
    });
}

#[test]
fn void_is_not_written_and_bytes_can_be_partition_values() {
    let field = |name, kind| json!({"name": name, "type": kind, "nullable": true, "metadata": {}});
    let inner = json!({"type": "struct", "fields": [field("v", "void"), field("x", "long")]});
    let table = Table::foreign(&[], json!([["v", "void"], ["s", inner], ["b", "binary"]]), &["b"], json!({}));
    table.rows("INSERT INTO t (s, b) VALUES ({x: 1}, CAST('é' AS BINARY))");
    assert_eq!(table.leaves(&table.last("add")[0]), ["s.x"]);
    assert_eq!(table.rows("SELECT v, s.x, CAST(b AS STRING) FROM t"), ["NULL 1 é"]);
    table.fails("INSERT INTO t (b) VALUES (X'ff')", "valid UTF-8");
}
