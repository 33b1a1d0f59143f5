//! Type widening, by `ALTER TABLE` and by auto-merge.

use serde_json::json;

use super::Table;
use crate::delta_rs;
use crate::support::Sql;

const ON: &str = "TBLPROPERTIES ('delta.enableTypeWidening' = true, 'delta.enableChangeDataFeed' = true)";

#[test]
fn a_type_widens_in_the_log_alone() {
    let table = Table::made_by(&format!(
        "CREATE TABLE t (n TINYINT, f FLOAT, d DATE, p DECIMAL(4, 1), a ARRAY<INT>, s STRUCT<x INT>) {ON};
         INSERT INTO t VALUES (1, 1.1, '2020-01-02', 2.5, [3], {{x: 4}})"
    ));
    let files = table.files("lake/t", ".parquet");
    for change in [
        "n TYPE INT",
        "n TYPE DECIMAL(12, 2)",
        "f TYPE DOUBLE",
        "d TYPE TIMESTAMP_NTZ",
        "p TYPE DECIMAL(6, 3)",
        "s.x TYPE DOUBLE",
    ] {
        table.rows(&format!("ALTER TABLE t ALTER COLUMN {change}"));
    }
    assert_eq!(table.agreed(), ["n=1.00 f=1.100000023841858 d=1577923200000000 p=2.500 a=[3] s={x: 4.0}"]);
    // The kernel cannot widen the elements of an array.
    table.rows("ALTER TABLE t ALTER COLUMN a TYPE ARRAY<BIGINT>");
    assert_eq!(table.rows("SELECT a[1] * 3000000000 FROM t"), ["9000000000"]);
    assert_eq!(table.files("lake/t", ".parquet"), files);
    let changes = |column: usize| table.fields()[column]["metadata"]["delta.typeChanges"].take();
    assert_eq!(
        changes(0),
        json!([{"fromType": "byte", "toType": "integer"}, {"fromType": "integer", "toType": "decimal(12,2)"}])
    );
    assert_eq!(changes(4), json!([{"fromType": "integer", "toType": "long", "fieldPath": "element"}]));
    // The statistics say 1.1, which as a DOUBLE is less than the value.
    assert_eq!(
        table.rows("SELECT n, count(*) FROM t WHERE f > 1.1 AND d >= '2020-01-02' GROUP BY n"),
        ["1.00 1"]
    );
    assert_eq!(table.rows("SELECT n FROM table_changes('t', 0)"), ["1.00"]);

    table.rows("ALTER TABLE t ALTER COLUMN n TYPE SMALLINT");
    assert!(changes(0).is_null());
    table.agreed();
}

#[test]
fn every_write_works_on_files_of_a_narrower_type() {
    let table = Table::made_by(&format!("CREATE TABLE t (id TINYINT, who STRING) {ON}"));
    let mut wider = ["SMALLINT", "INT", "BIGINT"].into_iter();
    table.take_every_write(|sql| {
        if let Some(wider) = sql.contains("UPDATE").then(|| wider.next()).flatten() {
            table.rows(&format!("ALTER TABLE t ALTER COLUMN id TYPE {wider}"));
        }
        table.agreed();
    });
}

#[test]
fn a_field_that_drifts_to_fractions_does_not_stop_a_load() {
    // The fraction comes long after the rows that types are guessed from.
    let whole: String =
        (0..60_000).map(|n| format!("{{\"id\":{n},\"x\":{n},\"s\":{{\"y\":1}}}}\n")).collect();
    for (clause, setting, column) in
        [("", "SET schema.widen_types = true;", "BIGINT"), (ON, "", "BIGINT"), (ON, "", "INT")]
    {
        let table = Table::made_by(&format!(
            "CREATE TABLE t (id BIGINT, x {column}, s STRUCT<y {column}>) {clause};
             INSERT INTO t VALUES (-1, 1, NULL); MARK UNUSED t ALL; INSERT INTO t VALUES (-2, 2, NULL)"
        ));
        table.write("a.json", format!("{whole}{{\"id\":-3,\"x\":0.5,\"s\":{{\"y\":0.25}}}}\n"));
        table.fails("LOAD '$SCRATCH/a.json' INTO t", "does not fit the column");
        table.csv(&format!(
            "SET schema.auto_merge = true; {setting} LOAD 'a.json' INTO t WITH (max_filter_ratio = 0.1)"
        ));
        assert_eq!(table.commits().len(), 5);
        assert_eq!(table.last("remove").is_empty(), column == "INT");
        table.csv("MARK USED t ALL; DELETE FROM t WHERE id >= 0");
        assert_eq!(table.agreed(), ["id=-1 x=1.0 s=", "id=-2 x=2.0 s=", "id=-3 x=0.5 s={y: 0.25}"]);
        if clause.is_empty() {
            assert_eq!(delta_rs::scan(&table.folder(), None).len(), 3);
        }
    }
}

#[test]
fn a_merge_widens_too_but_no_stored_value_is_rounded() {
    let settings = "SET schema.auto_merge = true; SET schema.widen_types = true";
    let table = Table::made_by(&format!(
        "CREATE TABLE t (id INT, x BIGINT) TBLPROPERTIES ('delta.enableDeletionVectors' = true);
         INSERT INTO t VALUES (1, 1), (2, 2); INSERT INTO t VALUES (3, 9007199254740993); {settings}"
    ));
    let merge = format!(
        "{settings}; MERGE INTO t USING (SELECT 1 AS id, 1.5 AS x) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET x = s.x"
    );
    table.run(&["-e", &merge]).failure("would round its value 9007199254740993");
    table.csv(&format!("UPDATE t SET x = 3 WHERE id = 3; {merge}"));
    assert_eq!(table.agreed(), ["id=1 x=1.5", "id=2 x=2.0", "id=3 x=3.0"]);
    assert!(table.last("add").iter().all(|add| add["deletionVector"].is_null()));
}

#[test]
fn a_column_is_widened_only_as_far_as_its_values_need() {
    let columns = "n INT, f FLOAT, d DECIMAL(5, 2), g INT DEFAULT 7, twice INT GENERATED ALWAYS AS (g * 2)";
    let unchanged = "integer float decimal(5,2) integer integer";
    for (statement, csv, types) in [
        ("INSERT INTO t VALUES (2, 1.5, 1, DEFAULT), (3.0, 2, 1.50, 1)", "", unchanged),
        ("UPDATE t SET n = n + 1, f = f / 3, d = 0.1::DOUBLE + 0.2::DOUBLE", "", unchanged),
        ("LOAD 'a.csv' INTO t", "n,f,d\n3.0,1.5,2.250\n", unchanged),
        (
            "INSERT INTO t VALUES (3000000000, 1.23456789, 1.239, 1)",
            "",
            "long double decimal(6,3) integer integer",
        ),
        ("UPDATE t SET d = 123456", "", "integer float decimal(8,2) integer integer"),
        (
            "LOAD 'a.csv' INTO t WITH (max_filter_ratio = 1)",
            "n,f,d,g\n1.5,1,1,1\nmany,1,1,1\n1,1,1,0.5\n",
            "double float decimal(5,2) integer integer",
        ),
    ] {
        let table =
            Table::made_by(&format!("CREATE TABLE t ({columns}) {ON}; INSERT INTO t VALUES (1, 1, 1, 1)"));
        table.write("a.csv", csv);
        table.csv(&format!("SET schema.auto_merge = true; {statement}"));
        let found = Vec::from_iter((0..5).map(|at| table.fields()[at]["type"].as_str().unwrap().to_owned()));
        assert_eq!(found.join(" "), types, "{statement}");
        assert_eq!(table.commits().len(), 3);
        table.agreed();
    }
}

#[test]
fn widening_fails_no_append_and_rounds_no_value_that_would_be_refused() {
    let settings = "SET schema.auto_merge = true; SET schema.widen_types = true";
    let table = Table::made_by(
        "CREATE TABLE t (d DECIMAL(5, 2)) TBLPROPERTIES ('delta.appendOnly' = true) AS SELECT 1",
    );
    assert!(
        table
            .csv(&format!("{settings}; INSERT INTO t VALUES (1.255); SELECT max(d) FROM t"))
            .ends_with("1.26\n")
    );
    let too_fine =
        format!("{settings}; CREATE TABLE u (n BIGINT); INSERT INTO u VALUES (0.1234567890123456789)");
    table.run(&["-e", &too_fine]).failure("does not fit the column n");
}
