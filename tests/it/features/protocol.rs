//! The features that a table lists, and those that lakesh refuses.

use serde_json::{Value, json};

use super::{Table, actions_in};
use crate::support::Sql;

#[test]
fn a_table_lists_what_it_uses_and_no_more() {
    for (definition, expected) in [
        ("(a INT NOT NULL)", json!([1, 2, null, null])),
        ("(a INT, b INT GENERATED ALWAYS AS (a))", json!([1, 4, null, null])),
        ("(a INT) TBLPROPERTIES ('delta.columnMapping.mode' = 'id')", json!([2, 5, null, null])),
        ("(a INT DEFAULT 1)", json!([1, 7, null, ["allowColumnDefaults", "appendOnly", "invariants"]])),
        (
            "(a BIGINT GENERATED ALWAYS AS IDENTITY)",
            json!([1, 7, null, ["appendOnly", "identityColumns", "invariants"]]),
        ),
        ("(a ARRAY<VARIANT>)", json!([3, 7, ["variantType"], ["appendOnly", "invariants", "variantType"]])),
    ] {
        let table = Table::made_by(&format!("CREATE TABLE t {definition}"));
        let protocol = table.newest("protocol");
        let parts = ["minReaderVersion", "minWriterVersion", "readerFeatures", "writerFeatures"];
        assert_eq!(Value::from_iter(parts.map(|part| protocol[part].clone())), expected, "{definition}");
        table.agreed();
    }
}

#[test]
fn not_null_adds_the_feature_that_spark_looks_for() {
    for sql in ["ALTER TABLE t ALTER COLUMN id SET NOT NULL", "CREATE OR REPLACE TABLE t (id INT NOT NULL)"] {
        let table = Table::foreign(&["deletionVectors"], json!([["id", "long"]]), &[], json!({}));
        table.rows(sql);
        assert_eq!(table.newest("protocol")["writerFeatures"], json!(["deletionVectors", "invariants"]));
    }
}

#[test]
fn a_feature_that_is_not_honoured_is_refused_by_name() {
    for (feature, properties, words) in [
        ("icebergCompatV9", json!({}), "icebergCompatV9 (UniForm)"),
        ("appendOnly", json!({"delta.universalFormat.enabledFormats": "hudi"}), "UniForm for hudi"),
        ("redirectWriterOnly", json!({}), "redirectWriterOnly"),
    ] {
        let table = Table::made_by("CREATE TABLE t (id BIGINT, n INT); INSERT INTO t VALUES (2, 1), (3, 2)");
        let mut metadata = table.newest("metaData");
        metadata["configuration"] = properties;
        let protocol = json!({"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": [feature]});
        table.commit(&[json!({"protocol": protocol}), json!({"metaData": metadata})]);
        let before = table.image();
        for sql in [
            "INSERT INTO t VALUES (1, 1)",
            "UPDATE t SET n = 5",
            "DELETE FROM t WHERE n = 1",
            "MERGE INTO t USING (SELECT 2 AS id) s ON t.id = s.id WHEN MATCHED THEN DELETE",
            "ALTER TABLE t DROP COLUMN id",
            "RESTORE t TO VERSION AS OF 0",
            "ERASE FROM t WHERE n = 1",
        ] {
            table.fails(sql, words);
        }
        assert!(table.image() == before);
        assert_eq!(table.rows("SELECT sum(id) FROM t"), ["5"]);
    }
}

#[test]
fn a_table_that_cannot_be_read_is_refused_by_its_feature() {
    let timed = json!({"delta.enableInCommitTimestamps": "true"});
    for (features, kind, words) in [
        (["catalogManaged", "inCommitTimestamp"], "long", "is a catalog-managed table"),
        (["catalogOwned-preview", "inCommitTimestamp"], "long", "is a catalog-managed table"),
        (["geospatial", "inCommitTimestamp"], "geometry(OGC:CRS84)", "GEOMETRY or GEOGRAPHY"),
        (["geospatial", "inCommitTimestamp"], "long", "GEOMETRY or GEOGRAPHY"),
    ] {
        let table = Table::foreign(&features, json!([["a", kind]]), &[], timed.clone());
        table.fails("SELECT * FROM t", words);
        table.fails("INSERT INTO t VALUES (1)", words);
    }
}

#[test]
fn in_commit_timestamps_have_no_gap() {
    let table = Table::made_by(
        "CREATE TABLE t AS SELECT 1 AS id; ALTER TABLE t SET TBLPROPERTIES ('delta.enableInCommitTimestamps' = true);
         CREATE OR REPLACE TABLE t AS SELECT 2 AS n; RESTORE t TO VERSION AS OF 0",
    );
    let time_of = |commit| actions_in(commit, "commitInfo")[0]["inCommitTimestamp"].as_i64().unwrap();
    let times: Vec<i64> = table.commits()[1..].iter().map(time_of).collect();
    assert!(times.is_sorted_by(|a, b| a < b));
    let properties = &table.last("metaData")[0]["configuration"];
    assert_eq!(properties["delta.inCommitTimestampEnablementVersion"], "1");
    assert_eq!(properties["delta.inCommitTimestampEnablementTimestamp"], times[0].to_string());
    assert_eq!(table.agreed(), ["id=1"]);
}

#[test]
fn protected_checkpoints_are_not_rewritten() {
    let properties = json!({"delta.requireCheckpointProtectionBeforeVersion": "1"});
    let table = Table::foreign(&["checkpointProtection"], json!([["id", "long"]]), &[], properties);
    table.rows("INSERT INTO t VALUES (1), (2), (3)");
    table.fails("ERASE FROM t WHERE id = 1 KEEP HISTORY", "checkpointProtection");
    table.csv("ERASE FROM t WHERE id = 1; ERASE FROM t WHERE id = 2 KEEP HISTORY");
    assert_eq!(table.agreed(), ["id=3"]);
}

#[test]
fn a_name_that_spark_refuses_gets_a_warning() {
    let table = Table::made_by("CREATE TABLE t (id INT)");
    assert!(
        table.warnings(r#"ALTER TABLE t ADD COLUMNS ("a b" STRUCT<"c;" INT>)"#).contains(r#""a b", "c;""#)
    );
    assert_eq!(table.warnings("ALTER TABLE t ADD COLUMNS (plain INT)"), "");
    table.rows("ALTER TABLE t SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')");
    assert_eq!(table.warnings(r#"ALTER TABLE t ADD COLUMNS ("d e" INT)"#), "");
}

#[test]
fn a_collation_is_kept_and_a_condition_that_ignores_it_gets_a_warning() {
    let metadata = json!({"__COLLATIONS": {"who": "spark.UTF8_LCASE"}});
    let columns = json!([["id", "long"], ["who", "string", metadata]]);
    let table = Table::foreign(&["collations", "domainMetadata"], columns, &[], json!({}));
    table.take_every_write(|_| drop(table.agreed()));
    table.rows("ALTER TABLE t ADD COLUMN n INT");
    assert_eq!(table.fields()[1]["metadata"], metadata);
    for statement in ["DELETE", "ERASE"] {
        assert!(
            table.warnings(&format!("{statement} FROM t WHERE who = 'Q'")).contains("who has a collation")
        );
    }
    assert!(!table.warnings("DELETE FROM t WHERE id = 99").contains("collation"));
    table.fails("ALTER TABLE t RENAME COLUMN who TO name", "has a collation");
}
