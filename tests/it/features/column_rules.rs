//! Defaults, generated columns, identity columns, invariants and constraints, as other tools store them.

use std::process::Stdio;

use serde_json::json;

use super::Table;
use crate::support::{Run, Sql};

#[test]
fn every_write_keeps_to_the_rules_of_another_tool() {
    let invariant = json!({"expression": {"expression": "id > 0"}}).to_string();
    let identity = json!({"delta.identity.start": 5, "delta.identity.step": 10, "delta.identity.highWaterMark": 31,
                          "delta.identity.allowExplicitInsert": false});
    let table = Table::foreign(
        &["invariants", "generatedColumns", "identityColumns", "allowColumnDefaults"],
        json!([
            ["id", "long", {"delta.invariants": invariant}],
            ["who", "string"],
            ["half", "double", {"delta.generationExpression": "`id` / 2"}],
            ["tag", "string", {"delta.generationExpression": r#"CONCAT(who, "\t", CAST(id AS STRING))"#}],
            ["note", "string", {"CURRENT_DEFAULT": r"'it\'s'"}],
            ["serial", "long", identity],
        ]),
        &[],
        json!({}),
    );
    table.take_every_write(|sql| {
        table.agreed();
        let is_right = "half = id / 2.0 AND tag = who || chr(9) || id AND note = 'it''s' AND serial % 10 = 5 AND serial > 31";
        let wrong = format!("SELECT count(*) FILTER (WHERE ({is_right}) IS NOT TRUE), count(*) - count(DISTINCT serial) FROM t");
        assert_eq!(table.rows(&wrong), ["0 0"], "{sql}");
    });
    table.rows("INSERT INTO t (id) VALUES (6)");
    let mark = &table.fields()[5]["metadata"]["delta.identity.highWaterMark"];
    assert_eq!(table.rows("SELECT tag, serial FROM t WHERE id = 6"), [format!("NULL {mark}")]);
    table.fails("INSERT INTO t (id) VALUES (0)", "breaks the invariant of the column id (id > 0)");
    table.fails("UPDATE t SET id = NULL", "breaks the invariant");
    table.fails("UPDATE t SET half = 9", "generated as another value");
    table.fails("UPDATE t SET serial = 9", "takes no value");
}

#[test]
fn what_lakesh_cannot_compute_as_spark_does_is_refused_only_where_it_is_needed() {
    let columns = json!([
        ["id", "long"],
        ["author", "string", {"CURRENT_DEFAULT": "current_user()"}],
        ["at", "timestamp"],
    ]);
    let table = Table::foreign(&["allowColumnDefaults"], columns, &[], json!({}));
    table.fails("INSERT INTO t (id) VALUES (1)", "the default of the column author (current_user())");
    table.rows("INSERT INTO t (id, author) VALUES (1, 'me')");

    let columns = json!([["at", "timestamp"], ["seconds", "long", {"delta.generationExpression": "CAST(at AS BIGINT)"}]]);
    let table = Table::foreign(&["generatedColumns"], columns, &[], json!({}));
    table.fails(
        "INSERT INTO t (at) VALUES ('2020-01-01')",
        "may not compute CAST(at AS BIGINT) as Spark does",
    );
    table.rows("DELETE FROM t");
}

#[test]
fn a_constraint_of_sparks_is_read_in_its_dialect() {
    let constraints = json!({
        "delta.constraints.quoted": r#"s <> "bad""#,
        "delta.constraints.pattern": r"s RLIKE '^\\w+$'",
        "delta.constraints.ratio": "n / 2 > 0.4",
    });
    let table =
        Table::foreign(&["checkConstraints"], json!([["n", "long"], ["s", "string"]]), &[], constraints);
    table.rows("INSERT INTO t VALUES (1, 'ok')");
    table.rows("ALTER TABLE t ADD COLUMNS (extra INT)");
    table.rows("INSERT INTO t (n, s) VALUES (1, 'again')");
    table.fails("INSERT INTO t (n, s) VALUES (1, 'bad')", "the constraint quoted");
    table.fails("INSERT INTO t (n, s) VALUES (1, 'a b')", "the constraint pattern");
    table.fails("INSERT INTO t (n, s) VALUES (0, 'ok')", "the constraint ratio");
}

#[test]
fn a_constraint_that_format_1_stored_as_it_was_typed_keeps_its_meaning() {
    let table = Table::made_by("CREATE TABLE t (n INT, s STRING, CONSTRAINT c CHECK (n > 0))");
    let mut metadata = table.newest("metaData");
    metadata["configuration"] = json!({"delta.constraints.c": r#""n" / 2 * 2 = n AND regexp_like(s, '\d')"#});
    table.commit(&[json!({"commitInfo": {"engineInfo": "lakesh/0.1.0"}}), json!({"metaData": metadata})]);
    table.rows("INSERT INTO t VALUES (2, '7')");
    table.fails("INSERT INTO t VALUES (3, '7')", "breaks the constraint c");
    table.fails("INSERT INTO t VALUES (2, 'd')", "breaks the constraint c");
    table.fails("ALTER TABLE t DROP COLUMN n", "no column n");
}

#[test]
fn what_lakesh_stores_is_sparks_sql() {
    let table = Table::made_by(
        r#"CREATE TABLE t ("Price" INT CONSTRAINT a CHECK ("Price" > 0), größe INT CONSTRAINT b CHECK (größe::TEXT <> 'x'),
             s STRING DEFAULT 'a\b''c', half INT GENERATED ALWAYS AS ("Price" DIV 2))"#,
    );
    assert!(
        table
            .warnings("ALTER TABLE t ADD CONSTRAINT c CHECK (mv_length([s]) = 1)")
            .contains("only lakesh enforces")
    );
    table.rows(r#"ALTER TABLE t SET TBLPROPERTIES ('delta.constraints.d' = 's <> "bad"')"#);
    let mut properties = table.newest("metaData")["configuration"].take();
    properties.as_object_mut().unwrap().remove("lakesh.manifest");
    let expected = json!({
        "delta.constraints.a": "`Price` > 0",
        "delta.constraints.b": "CAST(`größe` AS STRING) <> 'x'",
        "delta.constraints.d": "s <> 'bad'",
        "lakesh.constraints.c": "mv_length([s]) = 1",
    });
    assert_eq!(properties, expected);
    assert_eq!(table.fields()[2]["metadata"]["CURRENT_DEFAULT"], r"'a\\b\'c'");
    assert_eq!(table.fields()[3]["metadata"]["delta.generationExpression"], "CAST((`Price` DIV 2) AS INT)");
    table.rows(r#"INSERT INTO t ("Price", größe) VALUES (5, 1)"#);
    assert_eq!(table.rows("SELECT s, half FROM t"), [r"a\b'c 2"]);
    table.rows("ALTER TABLE t DROP CONSTRAINT c");
    table.fails(r#"ALTER TABLE t ADD CONSTRAINT e CHECK ("Prize" IS NOT NULL)"#, "no column Prize");
}

#[test]
fn racing_writers_and_a_restore_give_no_identity_value_twice() {
    let table = Table::made_by("CREATE TABLE t (id BIGINT GENERATED ALWAYS AS IDENTITY, n INT)");
    let inserts = "INSERT INTO t (n) VALUES (1), (2);".repeat(4);
    let start =
        |_| table.command().args(["-e", &inserts]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    for racer in [0, 1, 2].map(start) {
        Run::from(racer.unwrap().wait_with_output().unwrap()).success();
    }
    assert_eq!(table.rows("SELECT count(DISTINCT id), max(id) FROM t"), ["24 24"]);
    table.csv("RESTORE t TO VERSION AS OF 1; INSERT INTO t (n) VALUES (3)");
    assert_eq!(table.rows("SELECT id FROM t ORDER BY id"), ["1", "2", "25"]);
}

#[test]
fn a_constraint_keeps_its_meaning_whatever_becomes_of_the_log_and_the_types() {
    let (ratio, breaking) = ("a / b <= 1", "INSERT INTO t VALUES (3, 2)");
    let sparks = || {
        let columns = json!([["a", "integer"], ["b", "integer"]]);
        Table::foreign(&["checkConstraints"], columns, &[], json!({"delta.constraints.c": ratio}))
    };
    let ours = Table::made_by(&format!("CREATE TABLE t (a DOUBLE, b INT, CONSTRAINT c CHECK ({ratio}))"));
    for (table, statements) in [
        (sparks(), "INSERT INTO t VALUES (1, 1), (2, 2); ERASE FROM t WHERE a = 1"),
        (sparks(), "ALTER TABLE t DROP CONSTRAINT c; RESTORE t TO VERSION AS OF 0"),
        (ours, "ALTER TABLE t ALTER COLUMN a TYPE INT"),
    ] {
        table.csv(statements);
        table.fails(breaking, "breaks the constraint c");
    }
}

#[test]
fn a_constraint_of_sparks_that_lakesh_may_compute_otherwise_is_refused_or_pointed_out() {
    let table = |text: &str| {
        Table::foreign(
            &["checkConstraints"],
            json!([["ts", "timestamp"]]),
            &[],
            json!({"delta.constraints.c": text}),
        )
    };
    let insert = "INSERT INTO t VALUES ('1990-01-01')";
    table("CAST(ts AS BIGINT) > 1600000000")
        .fails(insert, "may not compute CAST(ts AS BIGINT) as Spark does");
    assert!(table("last_day(ts) IS NOT NULL").warnings(insert).contains("may not compute last_day(ts)"));
}

#[test]
fn a_change_of_type_leaves_no_expression_that_does_not_fit() {
    let table = Table::made_by(
        r"CREATE TABLE t (s STRING DEFAULT 'a\b', v VARIANT, n INT DEFAULT 1, x INT, y INT GENERATED ALWAYS AS (x * 2))",
    );
    for (change, words) in [
        ("s TYPE VARIANT", "no such expression for a VARIANT"),
        ("n SET DEFAULT 'a\\b'", "does not fit the column n"),
        ("v SET DEFAULT 1", "no such expression for a VARIANT"),
        ("s TYPE INT", "does not fit the column s"),
        ("y TYPE STRING", "must keep the type of its expression"),
        ("x TYPE BIGINT", "the column y is generated from x"),
    ] {
        table.fails(&format!("ALTER TABLE t ALTER COLUMN {change}"), words);
    }
    table.csv("ALTER TABLE t ALTER COLUMN n TYPE BIGINT; ALTER TABLE t DROP COLUMN y, x; INSERT INTO t (v) VALUES (NULL)");
    assert_eq!(table.rows("SELECT s, n FROM t"), [r"a\b 1"]);
}

#[test]
fn a_restore_across_a_rename_gives_no_identity_value_twice() {
    let table = Table::made_by(
        "CREATE TABLE t (id BIGINT GENERATED ALWAYS AS IDENTITY, s STRING); INSERT INTO t VALUES ('a'); INSERT INTO t VALUES ('b');
         ALTER TABLE t RENAME COLUMN id TO k; RESTORE t TO VERSION AS OF 1; INSERT INTO t VALUES ('c')",
    );
    assert_eq!(table.rows("SELECT * FROM t ORDER BY id"), ["1 a", "3 c"]);
}
