//! Column mapping.

use serde_json::json;

use super::{Table, parsed};
use crate::delta_rs;
use crate::erasure::witness::{Past, traces};
use crate::support::Sql;

const PEOPLE: &str = "CREATE TABLE t (id INT, email STRING, home STRUCT<city STRING, zip INT>)
    TBLPROPERTIES ('delta.columnMapping.mode' = 'name', 'delta.enableChangeDataFeed' = true);
    INSERT INTO t VALUES (1, 'Zebulon', {city: 'Oslo', zip: 1}), (2, 'Ann', {city: 'Lima', zip: 2});
    INSERT INTO t VALUES (3, 'Yolanda', {city: 'Rome', zip: 3})";

#[test]
fn every_write_works_by_name_and_by_id() {
    for mode in ["name", "id"] {
        let mapped = |id: u32| json!({"delta.columnMapping.id": id, "delta.columnMapping.physicalName": format!("col-{id}")});
        let table = Table::foreign(
            &["columnMapping", "deletionVectors", "changeDataFeed"],
            json!([["id", "long", mapped(1)], ["who", "string", mapped(2)], ["n", "integer", mapped(3)]]),
            &["who"],
            json!({"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "3",
                   "delta.enableDeletionVectors": "true", "delta.enableChangeDataFeed": "true"}),
        );
        table.take_every_write(|sql| {
            assert_eq!(delta_rs::scan(&table.folder(), None), table.agreed(), "{sql}");
            for add in table.last("add") {
                let file = table.open(&add);
                let ids =
                    file.parquet_schema().columns().iter().map(|leaf| leaf.self_type().get_basic_info().id());
                assert_eq!(ids.collect::<Vec<_>>(), [1, 3]);
                assert_eq!(table.leaves(&add), ["col-1", "col-3"]);
                assert!(add["partitionValues"]["col-2"].is_string());
                assert!(parsed(&add["stats"])["minValues"]["col-1"].is_number());
            }
        });
    }
}

#[test]
fn renaming_and_dropping_change_only_the_log() {
    let table = Table::made_by(&PEOPLE.replace("'delta.columnMapping.mode' = 'name', ", ""));
    let files = table.files("lake/t", ".parquet");
    table.csv(
        "ALTER TABLE t SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name');
         ALTER TABLE t DROP COLUMN email;
         ALTER TABLE t ADD COLUMNS (email STRING);
         ALTER TABLE t RENAME COLUMN home.city TO town;
         ALTER TABLE t RENAME COLUMN home.zip TO city",
    );
    assert_eq!(table.files("lake/t", ".parquet"), files);
    assert_eq!(table.newest("protocol"), json!({"minReaderVersion": 2, "minWriterVersion": 5}));
    table.rows("INSERT INTO t VALUES (4, {town: 'Bern', city: 4}, 'new')");
    assert_eq!(table.agreed()[0], "id=1 home={town: Oslo, city: 1} email=");
    assert_eq!(table.agreed()[3], "id=4 home={town: Bern, city: 4} email=new");
    assert_eq!(table.newest("metaData")["configuration"]["delta.columnMapping.maxColumnId"], "6");
    assert_eq!(table.rows("SELECT email FROM t VERSION AS OF 2 WHERE id = 2"), ["Ann"]);
    table.fails("ALTER TABLE t UNSET TBLPROPERTIES ('delta.columnMapping.mode')", "cannot change");

    table.csv("OPTIMIZE t; VACUUM t RETAIN 0 HOURS");
    assert!(traces(&table, "Zebulon").iter().all(|path| path.contains("_delta_log")));
}

#[test]
fn a_column_that_a_write_adds_has_one_name_in_all_its_files() {
    let table = Table::made_by(PEOPLE);
    table.csv(
        "SET schema.auto_merge = true;
         INSERT INTO t BY NAME SELECT 4 AS id, {city: 'Bern', floor: 9} AS home, 'x' AS tag;
         MERGE INTO t USING (SELECT 1 AS id, true AS flag) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET *",
    );
    assert_eq!(table.agreed()[3], "id=4 email= home={city: Bern, zip: , floor: 9} tag=x flag=");
    assert_eq!(
        table.rows("SELECT _change_type, flag FROM table_changes('t', 4) ORDER BY 1"),
        ["update_postimage true", "update_preimage NULL"]
    );
    table.rows("CREATE OR REPLACE TABLE t AS SELECT 5 AS id");
    assert_eq!(table.agreed(), ["id=5"]);
    assert_eq!(table.fields()[0]["metadata"]["delta.columnMapping.id"], 9);
    table.rows("RESTORE t TO VERSION AS OF 1");
    assert_eq!(table.agreed().len(), 2);
    assert_eq!(table.newest("metaData")["configuration"]["delta.columnMapping.maxColumnId"], "9");
}

#[test]
fn an_erasure_reaches_a_dropped_column() {
    let table =
        Table::made_by(&format!("{PEOPLE}; ALTER TABLE t DROP COLUMN email; INSERT INTO t (id) VALUES (4)"));
    table.rows("ERASE FROM t WHERE email = 'Zebulon' KEEP HISTORY");
    assert_eq!(traces(&table, "Zebulon"), [""; 0]);
    assert_eq!(table.rows("SELECT email FROM t VERSION AS OF 2 ORDER BY id"), ["Ann", "Yolanda"]);
    assert_eq!(table.rows("SELECT id FROM t ORDER BY id"), ["2", "3", "4"]);

    // Once the log is cut, nobody could name the column again. So all of its values go with the history.
    table.rows("ERASE FROM t WHERE email = 'Ann'");
    assert_eq!([traces(&table, "Ann"), traces(&table, "Yolanda")].concat(), [""; 0]);
    assert_eq!(table.rows("SELECT id FROM t ORDER BY id"), ["3", "4"]);
    table.agreed();
}

#[test]
fn an_erasure_follows_renamed_columns_and_grown_structs() {
    let table = Table::made_by(&format!(
        "{PEOPLE}; ALTER TABLE t ADD COLUMNS (home.floor INT); ALTER TABLE t RENAME COLUMN email TO mail"
    ));
    let past = Past::of(&table);
    table.rows("ERASE FROM t WHERE mail = 'Zebulon' OR home.city = 'Rome' KEEP HISTORY");
    past.assert_kept(&table, |line| line.contains("Zebulon") || line.contains("Rome"));
    assert_eq!([traces(&table, "Zebulon"), traces(&table, "Rome")].concat(), [""; 0]);
}

const MAPPED: &str = "TBLPROPERTIES ('delta.columnMapping.mode' = 'name')";

#[test]
fn an_erasure_follows_a_renamed_field_whose_name_is_used_again() {
    let create = "CREATE TABLE t (id INT, s STRUCT<e STRING, n STRING>)";
    let insert = "INSERT INTO t VALUES (1, {e: 'Zebulon', n: 'x'}), (2, {e: 'x', n: 'Zebulon'}), (3, {e: 'y', n: 'y'})";
    let rename = |from: &str, to: &str| format!("ALTER TABLE t RENAME COLUMN s.{from} TO {to};");
    let reuse = rename("e", "f") + "ALTER TABLE t ADD COLUMN s.e STRING";
    let swap = rename("e", "f") + &rename("n", "e") + &rename("f", "n");
    for (changes, field, left) in [(&reuse, "f", ["2", "3"]), (&swap, "e", ["1", "3"])] {
        let erase = format!(
            "ERASE FROM t WHERE s.{field} = 'Zebulon' OR s.{field} IS NULL OR s.n IS NULL KEEP HISTORY"
        );
        for start in [
            format!("{create} {MAPPED}; {insert}"),
            format!("{create}; {insert}; ALTER TABLE t SET {MAPPED}"),
        ] {
            let table = Table::made_by(&format!("{start}; {changes}"));
            table.rows(&erase);
            assert_eq!(table.rows("SELECT id FROM t ORDER BY id"), left);
            assert_eq!(table.rows("SELECT id FROM t VERSION AS OF 1 ORDER BY id"), left);
        }
        Table::made_by(&format!("{create}; {insert}; {changes}"))
            .fails(&erase, "cannot search versions 0 to 1");
    }
}

#[test]
fn an_erasure_refuses_a_field_whose_name_meant_another() {
    let by_field = "s.a = 'Zebulon'";
    for (changes, condition, words) in [
        (
            "DROP COLUMN s.a; ALTER TABLE t RENAME COLUMN s.b TO a",
            by_field,
            "has a field a, which was dropped",
        ),
        ("RENAME COLUMN s.a TO c; ALTER TABLE t ADD COLUMN s.a STRING", by_field, "is now called c"),
        ("DROP COLUMN s.a", "to_json(s) LIKE '%Zebulon%'", "has a field a, which was dropped"),
    ] {
        let table = Table::made_by(&format!(
            "CREATE TABLE t (s STRUCT<a STRING, b STRING>) {MAPPED}; INSERT INTO t VALUES ({{a: 'Zebulon', b: 'x'}});
             ALTER TABLE t {changes}"
        ));
        for ending in ["", "KEEP HISTORY"] {
            table.fails(&format!("ERASE FROM t WHERE {condition} {ending}"), words);
        }
    }
}

#[test]
fn a_dropped_column_whose_name_is_used_again_is_searched_as_both() {
    let table = || {
        Table::made_by(&format!(
            "CREATE TABLE t (id INT, who STRING) {MAPPED}; INSERT INTO t VALUES (1, 'Zebulon'), (2, 'x');
             ALTER TABLE t DROP COLUMN who; ALTER TABLE t ADD COLUMN who STRING"
        ))
    };
    for (statement, erased, left) in [
        ("ERASE FROM t WHERE who = 'Zebulon'", "0", "2"),
        ("ERASE FROM t WHERE who = 'Zebulon' KEEP HISTORY", "1", "1"),
        ("ERASE FROM t WHERE who IS NULL KEEP HISTORY", "2", "0"),
    ] {
        let table = table();
        for sql in [&format!("{statement} DRY RUN"), statement] {
            assert_eq!(table.cells(sql).unwrap()[0][0], erased, "{sql}");
        }
        assert_eq!(table.rows("SELECT count(*) FROM t"), [left]);
        assert_eq!(traces(&table, "Zebulon"), [""; 0]);
    }
}

#[test]
fn an_erasure_warns_of_dropped_values_that_the_log_no_longer_names() {
    let table = Table::made_by(&format!(
        "CREATE TABLE t (id INT, who STRING) {MAPPED}; INSERT INTO t VALUES (1, 'Zebulon'); ALTER TABLE t DROP COLUMN who;
         ALTER TABLE t SET TBLPROPERTIES ('lakesh.logRetentionDuration' = 'interval 0 seconds'); VACUUM t"
    ));
    let erase = "ERASE FROM t WHERE id = 9";
    assert!(table.warnings(erase).contains("names are no longer in its log"));
    table.csv("OPTIMIZE t; VACUUM t RETAIN 0 HOURS");
    assert!(!table.warnings(erase).contains("names are no longer in its log"));
    assert_eq!(traces(&table, "Zebulon"), [""; 0]);
}
