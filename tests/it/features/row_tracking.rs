//! Row tracking. The kernel tells each row's id.

use std::collections::{BTreeMap, HashSet};

use lakesh::arrow::array::AsArray;
use lakesh::arrow::datatypes::Int64Type;
use serde_json::json;

use super::{Table, parsed};
use crate::kernel;
use crate::support::Sql;

const TURN_ON: &str = "ALTER TABLE t SET TBLPROPERTIES ('delta.enableRowTracking' = true)";

/// The row id of each value of the first column.
fn row_ids(table: &Table, version: Option<u64>) -> BTreeMap<i64, i64> {
    let mut ids = BTreeMap::new();
    for batch in kernel::batches(&table.folder(), version, true) {
        let [keys, own] = [0, batch.num_columns() - 1].map(|at| batch.column(at).as_primitive::<Int64Type>());
        ids.extend(keys.values().iter().copied().zip(own.values().iter().copied()));
    }
    assert_eq!(ids.values().collect::<HashSet<_>>().len(), ids.len(), "{ids:?}");
    ids
}

#[test]
fn a_row_keeps_its_id_through_every_write() {
    for vectors in ["true", "false"] {
        let table = Table::foreign(
            &["rowTracking", "domainMetadata", "deletionVectors"],
            json!([["id", "long"], ["who", "string"]]),
            &[],
            json!({"delta.enableRowTracking": "true", "delta.enableDeletionVectors": vectors, "delta.checkpointInterval": "3",
                   "delta.rowTracking.materializedRowIdColumnName": "rid",
                   "delta.rowTracking.materializedRowCommitVersionColumnName": "rcv"}),
        );
        let mark = json!({"rowIdHighWaterMark": 99}).to_string();
        table.commit(&[json!({"domainMetadata": {"domain": "delta.rowTracking", "configuration": mark, "removed": false}})]);
        let mut known = BTreeMap::new();
        let mut given_out = HashSet::new();
        table.take_every_write(|sql| {
            if sql.contains("SELECT id, who FROM t") {
                known.clear();
            }
            for (key, id) in row_ids(&table, None) {
                match known.insert(key, id) {
                    Some(before) => assert_eq!(id, before, "{sql}"),
                    None => assert!(id > 99 && given_out.insert(id), "{sql}: {id}"),
                }
            }
            assert_eq!(table.last("commitInfo")[0]["tags"]["delta.rowTracking.preserved"], "true");
            assert!(table.last("add").iter().all(|add| add["defaultRowCommitVersion"].is_number()));
        });
    }
}

#[test]
fn a_copied_row_keeps_its_commit_version_and_an_updated_one_does_not() {
    let table = Table::made_by(&format!(
        "CREATE TABLE t (id BIGINT, n INT); {TURN_ON}; INSERT INTO t VALUES (1, 0), (2, 0); UPDATE t SET n = 1 WHERE id = 2"
    ));
    let add = &table.last("add")[0];
    assert_eq!([&add["baseRowId"], &add["defaultRowCommitVersion"]], [2, 3]);
    assert_eq!(table.last("remove")[0]["baseRowId"], 0);
    assert_eq!(parsed(&table.last("domainMetadata")[0]["configuration"])["rowIdHighWaterMark"], 3);
    let sql = format!("SELECT * FROM '$LAKE/t/{}' ORDER BY id", add["path"].as_str().unwrap());
    assert_eq!(table.rows(&sql), ["1 0 0 2", "2 1 1 NULL"]);
    assert_eq!(table.rows("SELECT * FROM t ORDER BY id"), ["1 0", "2 1"]);
}

#[test]
fn rows_from_before_it_was_on_get_ids_and_keep_them() {
    let table = Table::made_by(&format!(
        "CREATE TABLE t AS SELECT value AS id, 'n' || value AS who FROM range(4);
         INSERT INTO t VALUES (4, 'n4'); {TURN_ON}"
    ));
    let mut ids = row_ids(&table, None);
    assert_eq!(ids.len(), 5);
    table.rows("ERASE FROM t WHERE id = 1 KEEP HISTORY");
    ids.remove(&1);
    assert_eq!(row_ids(&table, Some(2)), ids);
    table.csv("ALTER TABLE t RENAME COLUMN who TO name; ALTER TABLE t ALTER COLUMN name TYPE BINARY");
    assert_eq!(row_ids(&table, None), ids);
}

#[test]
fn no_ids_are_given_while_it_is_suspended() {
    let properties = json!({"delta.rowTrackingSuspended": "true"});
    let table = Table::foreign(&["rowTracking", "domainMetadata"], json!([["id", "long"]]), &[], properties);
    table.rows("INSERT INTO t VALUES (1)");
    assert!(table.last("add")[0]["baseRowId"].is_null());
    table.fails(TURN_ON, "delta.rowTrackingSuspended");
}
