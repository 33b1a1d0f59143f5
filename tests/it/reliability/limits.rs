//! Input past each stated limit is refused by name, by the real binary under a cap on memory.

use crate::support::Scratch;

#[track_caller]
fn assert_refused(scratch: &Scratch, sql: &str, words: &str) {
    scratch.run_with_input(&["--memory-limit", "64MB"], sql).failure(words);
    assert_eq!(scratch.csv("SHOW TABLES"), "");
}

fn nested(open: &str, core: &str, close: &str) -> String {
    format!("{}{core}{}", open.repeat(20_000), close.repeat(20_000))
}

#[test]
fn a_statement_that_is_too_long_or_deep() {
    let scratch = Scratch::new();
    assert_refused(&scratch, &format!("SELECT '{}'", "x".repeat(17 << 20)), "limit of 16 MB");
    for deep in [
        format!("SELECT {}", nested("(", "1", ")")),
        format!("SELECT {}", nested("abs(", "1", ")")),
        format!("SELECT {}", nested("[", "1", "]")),
        format!("SELECT {}", nested("NOT ", "true", "")),
        format!("SELECT {}", nested("CASE WHEN true THEN ", "1", " END")),
        format!("SELECT * FROM {}", nested("(SELECT * FROM ", "range(1)", ")")),
        format!("CREATE TABLE t (c {})", nested("ARRAY<", "INT", " >")),
        format!("CREATE TABLE t (c {})", nested("STRUCT<a ", "INT", " >")),
        format!("SELECT CAST(NULL AS INT{})", nested("", "", "[]")),
        format!("SELECT {}", nested("", "a", ".a")),
        format!("SELECT {}", nested("INTERVAL ", "1", "")),
        format!("SELECT {}", nested("", "1", ", 1")),
        format!("SELECT 1 FROM {}", nested("", "range(1)", ", range(1)")),
        format!("SELECT 1 FROM {}", nested("", "range(1)", " UNPIVOT (a FOR b IN (c))")),
        format!("SELECT {}", nested("", "1", " + 1")),
        format!("SELECT {}", nested("", "1", "::INT")),
        format!("SELECT {}", nested("", "1", " IS NULL")),
        nested("", "SELECT 1", " UNION ALL SELECT 1"),
        format!("SELECT 1 FROM {}", nested("", "range(1)", " CROSS JOIN range(1)")),
    ] {
        assert_refused(&scratch, &deep, "limit of");
    }
}

/// Each of these is short, and once took time that doubled with every level.
#[test]
fn a_statement_that_would_grow_without_end() {
    let scratch = Scratch::new();
    let forty = |open: &str, core: &str, close: &str| {
        format!("SELECT {}{core}{} FROM range(2)", open.repeat(40), close.repeat(40))
    };
    let doubled = |name: usize| format!("SELECT a FROM c{name} UNION ALL SELECT a FROM c{name}");
    let named: String = (0..30).map(|n| format!(", c{} AS ({})", n + 1, doubled(n))).collect();
    let views: String =
        (0..30).map(|n| format!("CREATE TEMPORARY VIEW c{} AS {};", n + 1, doubled(n))).collect();
    assert_refused(&scratch, &forty("CAST(", "1 1", " AS INT)"), "syntax error");
    for sql in [
        forty("(", "value", " BETWEEN 0 AND 1)::INT"),
        forty("coalesce(", "nullif(value, 0)", ", value)"),
        format!("SELECT 1 FROM range(1) GROUP BY CUBE (value{})", ", value".repeat(30)),
        format!("WITH c0 AS (SELECT 1 AS a){named} SELECT count(*) FROM c30"),
        format!("CREATE TEMPORARY VIEW c0 AS SELECT 1 AS a; {views}"),
    ] {
        assert_refused(&scratch, &sql, "limit of");
    }
}

#[test]
fn a_record_that_is_too_long_or_deep() {
    let scratch = Scratch::new();
    let long = "x".repeat(17 << 20);
    for (name, text, words) in [
        ("long.csv", format!("a,b\n1,{long}\n"), "16 MB"),
        ("long.json", format!(r#"{{"a": "{long}"}}"#), "16 MB"),
        ("deep.json", nested(r#"{"a":"#, "1", "}"), "100"),
        (
            "wide.csv",
            (0..5000).map(|n| format!("c{n},")).collect::<String>() + "z\n" + &"1,".repeat(5000) + "1\n",
            "4096",
        ),
    ] {
        scratch.write(name, text);
        assert_refused(&scratch, &format!("LOAD '{name}' INTO t"), words);
    }
}

#[test]
fn a_write_with_too_many_columns_or_chunks() {
    let scratch = Scratch::new();
    let columns: Vec<String> = (0..5000).map(|n| format!("c{n} INT")).collect();
    assert_refused(&scratch, &format!("CREATE TABLE t ({})", columns.join(", ")), "4096");
    let seconds = "INSERT INTO t SELECT CAST(value * 1000 AS TIMESTAMP) AS __time FROM range(200000) PARTITIONED BY SECOND";
    assert_refused(&scratch, seconds, "100000");
}

#[test]
fn a_spec_that_is_too_deep() {
    let scratch = Scratch::new();
    scratch.write("deep.json", nested(r#"{"spec":"#, "1", "}"));
    assert_refused(&scratch, "SUBMIT TASK 'deep.json'", "limit");
    let spec = serde_json::json!({"type": "index", "spec": {"ioConfig": {}, "dataSchema": {
        "dataSource": "t", "timestampSpec": {"column": "at"}, "dimensionsSpec": {},
        "transformSpec": {"transforms": [{"type": "expression", "name": "x", "expression": nested("(", "1", ")")}]}}}});
    scratch.write("expression.json", spec.to_string());
    assert_refused(&scratch, "SUBMIT TASK 'expression.json'", "limit");
}
