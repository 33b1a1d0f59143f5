//! Bitmaps and pruning may make a query faster, but must never change its rows.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::{Scratch, Sql};

const TEXTS: &[&str] = &["NULL", "''", "'a'", "'A'", "'ab'", "'a%'", "'b'", "'é'", "'true'", "'absent'"];
const PATTERNS: &[&str] = &["NULL", "''", "'%'", "'a%'", "'%b'", "'_'", "'a'", "'%\\%'", "'É'"];
const NUMBERS: &[&str] = &["NULL", "-1", "0", "1", "2", "3", "9"];
const TIMES: &[&str] =
    &["'1970-01-01 01:00'", "'1970-01-01 02:10'", "DATE '1970-01-01'", "'1970-01-01 04:57'"];
const COMPARISONS: &[&str] = &["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"];

/// Five hours of 20 rows. In the first hour `b` is all NULL and in the second it has one value, so
/// that the statistics alone decide some segments.
fn rows() -> String {
    let row = |id: usize| {
        let a = TEXTS[id % 9];
        let b = ["NULL", "'a'"].get(id / 20).copied().unwrap_or(TEXTS[id / 2 % 7]);
        let (flag, n) = (["true", "false", "NULL", "true"][id % 4], NUMBERS[id / 9 % 6]);
        format!("({id}, {a}, {b}, {flag}, {n})")
    };
    format!(
        "SELECT CAST(id * 180000 AS TIMESTAMP) AS __time, * FROM (VALUES {}) AS v(id, a, b, flag, n)",
        (0..100).map(row).collect::<Vec<_>>().join(", ")
    )
}

fn predicates() -> impl Strategy<Value = String> {
    let text = || select(&["a", "b", "a", "b", "upper(a)", "coalesce(b, 'a')"][..]);
    let not = || select(&["", "NOT"][..]);
    let list =
        |items| prop::collection::vec(select(items), 1..6).prop_map(|items: Vec<&str>| items.join(", "));
    let compared = |left, op, right| format!("{left} {op} {right}");
    let leaf = prop_oneof![
        3 => (text(), select(COMPARISONS), select(TEXTS)).prop_map(move |(l, op, r)| compared(l, op, r)),
        1 => (select(TEXTS), select(COMPARISONS), text()).prop_map(move |(l, op, r)| compared(l, op, r)),
        1 => (text(), select(COMPARISONS), text()).prop_map(move |(l, op, r)| compared(l, op, r)),
        1 => (select(COMPARISONS), select(NUMBERS)).prop_map(move |(op, n)| compared("n", op, n)),
        1 => (select(COMPARISONS), select(TIMES)).prop_map(move |(op, time)| compared("__time", op, time)),
        3 => (text(), not(), list(TEXTS)).prop_map(|(text, not, list)| format!("{text} {not} IN ({list})")),
        1 => (not(), list(NUMBERS)).prop_map(|(not, list)| format!("n {not} IN ({list})")),
        3 => (text(), not(), select(&["LIKE", "ILIKE"][..]), select(PATTERNS))
            .prop_map(|(text, not, like, pattern)| format!("{text} {not} {like} {pattern}")),
        2 => (select(&["a", "b", "flag", "n"][..]), not()).prop_map(|(name, not)| format!("{name} IS {not} NULL")),
        1 => Just("flag".to_owned()),
    ];
    leaf.prop_recursive(4, 12, 2, |inner| {
        prop_oneof![
            4 => (inner.clone(), select(&["AND", "OR"][..]), inner.clone())
                .prop_map(|(left, op, right)| format!("({left}) {op} ({right})")),
            2 => inner.clone().prop_map(|inner| format!("NOT ({inner})")),
            1 => (inner, select(&["TRUE", "NOT TRUE", "FALSE", "NULL"][..]))
                .prop_map(|(inner, value)| format!("({inner}) IS {value}")),
        ]
    })
}

#[test]
fn the_index_a_scan_and_plain_values_give_the_same_rows() {
    let (scratch, rows) = (Scratch::new(), rows());
    let (indexed, scanned) = (scratch.session(), scratch.session());
    indexed.rows(&format!("INSERT INTO t {rows} PARTITIONED BY HOUR CLUSTERED BY a"));
    scanned.rows("SET lakesh.use_index = false");
    scanned.rows("SET lakesh.use_cache = false");

    let config =
        Config { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&predicates(), |predicate| {
        let query = format!("SELECT id FROM t WHERE {predicate} ORDER BY id");
        let expected = scanned.rows(&format!("WITH t AS ({rows}) {query}"));
        prop_assert_eq!(&scanned.rows(&query), &expected, "without the index");
        prop_assert_eq!(&indexed.rows(&query), &expected, "with the index");
        // A count reads no column, so it may be answered from the bitmaps alone.
        let count = indexed.rows(&format!("SELECT count(*) FROM t WHERE {predicate}"));
        prop_assert_eq!(count, [expected.len().to_string()]);
        prop_assert_eq!(indexed.take_warnings(), [""; 0]);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn the_index_and_the_cache_agree_with_a_plain_scan_after_changes() {
    let (scratch, rows) = (Scratch::new(), rows());
    let (fast, plain) = (scratch.session(), scratch.session());
    fast.rows(&format!("INSERT INTO t {rows} PARTITIONED BY HOUR"));
    fast.rows("ALTER TABLE t SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')");
    fast.rows("DELETE FROM t WHERE id % 5 = 0");
    fast.rows("ALTER TABLE t ADD COLUMNS (late STRING FIRST)");
    fast.rows("UPDATE t SET late = a WHERE id % 7 = 0");
    std::fs::remove_file(&scratch.files("lake/t", ".idx")[0]).unwrap();
    plain.rows("SET lakesh.use_index = false");
    plain.rows("SET lakesh.use_cache = false");

    let config =
        Config { cases: 60, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&predicates(), |predicate| {
        for source in ["t", "t VERSION AS OF 0", "t VERSION AS OF 2", "(SELECT * FROM t WHERE late IS NULL)"]
        {
            let query = format!("SELECT * FROM {source} WHERE {predicate} ORDER BY id");
            prop_assert_eq!(fast.rows(&query), plain.rows(&query), "{}", query);
        }
        Ok(())
    });
    outcome.unwrap();
}
