//! Materialized views equal their queries, whatever befalls their source and their refreshes.

use std::collections::{BTreeMap, BTreeSet};

use lakesh::{ErrorKind, Session, Surroundings};

use super::tap::{Fate, overtaken, tapped, trace};
use super::{is_long, sum_over};
use crate::erasure::witness;
use crate::support::{Dice, Scratch, Sql};

const DAILY: &str =
    "SELECT FLOOR(__time TO DAY) AS __time, sum(n) AS n, count(DISTINCT who) AS people FROM t GROUP BY 1";

/// The name and the query of each view, and whether it can be refreshed a bucket at a time.
const VIEWS: &[(&str, &str, bool)] = &[
    ("daily", DAILY, true),
    ("by_week", "SELECT date_trunc('week', __time) AS week, sum(n) AS n FROM daily GROUP BY 1", true),
    (
        "local_days",
        "SELECT TIME_FLOOR(__time, 'P1D', NULL, 'Europe/Oslo') AS day, who, median(n) AS n FROM t GROUP BY ALL",
        true,
    ),
    (
        "busy",
        "SELECT date_bin(INTERVAL 7 HOUR, __time) AS bin, count(*) AS n FROM t GROUP BY 1 HAVING n > 1",
        true,
    ),
    ("payments", "SELECT CAST(paid AS DATE) AS day, max(n) AS n FROM t GROUP BY 1", true),
    ("running", "SELECT __time, sum(n) OVER (ORDER BY __time) AS n FROM daily", false),
    (
        "above_mean",
        "SELECT FLOOR(__time TO DAY) AS day, count(*) AS n FROM t WHERE n > (SELECT avg(n) FROM t) GROUP BY 1",
        false,
    ),
];

/// The days around a change to summer time.
fn time(dice: &mut Dice) -> String {
    format!("TIMESTAMP '2025-03-{} {:02}:30:00'", 27 + dice.below(5), dice.below(24))
}

fn rows(dice: &mut Dice) -> String {
    let count = 1 + dice.below(4);
    let row = |_| {
        let paid = if dice.one_in(3) { "CAST(NULL AS TIMESTAMP)".into() } else { time(dice) };
        format!("({}, 'u{}', {}, {paid})", time(dice), dice.below(4), dice.below(20))
    };
    format!("VALUES {}", (0..count).map(row).collect::<Vec<_>>().join(", "))
}

/// Statements that may fail, as a `RESTORE` does after a `VACUUM`.
fn change(dice: &mut Dice, step: i64) -> String {
    let (day, n) = (format!("'2025-03-{}/P1D'", 27 + dice.below(5)), dice.below(20));
    match dice.below(16) {
        0 => format!("UPDATE t SET n = n + 1 WHERE n % 5 = {}", n % 5),
        1 => format!("UPDATE t SET __time = {} WHERE n % 7 = {}", time(dice), n % 7),
        2 => format!("DELETE FROM t WHERE n % 6 = {}", n % 6),
        3 => format!(
            "MERGE INTO t USING (SELECT {n} AS n, {} AS at) s ON t.n = s.n WHEN MATCHED THEN UPDATE SET paid = s.at
            WHEN NOT MATCHED THEN INSERT (__time, who, n) VALUES (s.at, 'merged', s.n)",
            time(dice)
        ),
        4 => format!("MARK UNUSED t INTERVAL {day}"),
        5 => "MARK USED t ALL".into(),
        6 => "KILL t ALL".into(),
        7 => format!("RESTORE t TO VERSION AS OF {}", dice.below(step + 1)),
        8 => "OPTIMIZE ALL TABLES".into(),
        9 => "VACUUM ALL TABLES RETAIN 0 HOURS".into(),
        10 => format!("ALTER TABLE t ADD COLUMNS (extra{step} INT)"),
        11 => "ALTER TABLE t ALTER COLUMN n TYPE BIGINT".into(),
        12 => format!("ERASE FROM t WHERE n % 9 = {} {}", n % 9, if dice.one_in(2) { "KEEP HISTORY" } else { "" }),
        _ => format!("INSERT INTO t (__time, who, n, paid) {}", rows(dice)),
    }
}

fn sorted(session: &Session, sql: &str) -> Vec<String> {
    let mut rows = session.rows(sql);
    rows.sort();
    rows
}

/// [`DAILY`], worked out from the rows of `t` with no SQL.
fn model(session: &Session) -> Vec<String> {
    let mut days = BTreeMap::<String, (i64, BTreeSet<String>)>::new();
    for row in session.cells("SELECT __time, who, n FROM t").unwrap() {
        let (sum, people) = days.entry(row[0][..10].into()).or_default();
        *sum += row[2].parse::<i64>().unwrap();
        people.insert(row[1].clone());
    }
    days.iter().map(|(day, (sum, people))| format!("{day}T00:00:00.000Z {sum} {}", people.len())).collect()
}

fn assert_views_are_right(session: &Session, how: &str) {
    assert_eq!(sorted(session, "SELECT * FROM daily"), model(session), "{how}");
    for (name, query, _) in VIEWS {
        assert_eq!(
            sorted(session, &format!("SELECT * FROM {name}")),
            sorted(session, query),
            "{name}\n{how}"
        );
    }
}

/// It may fail, but not by a fault of lakesh's own.
fn attempt(session: &Session, sql: &str) {
    let error = session.cells(sql).err();
    assert!(error.as_ref().is_none_or(|error| error.kind() != ErrorKind::Internal), "{sql}\n{error:?}");
}

fn lake_with_views(dice: &mut Dice, layout: &str) -> Scratch {
    let scratch = Scratch::new();
    let session = scratch.session();
    session.rows(&format!("CREATE TABLE t (__time TIMESTAMP, who STRING, n INT, paid TIMESTAMP) {layout}"));
    (0..3).for_each(|_| _ = session.rows(&format!("INSERT INTO t {}", rows(dice))));
    VIEWS.iter().for_each(|(name, query, _)| {
        _ = session.rows(&format!("CREATE MATERIALIZED VIEW {name} AS {query}"))
    });
    scratch
}

fn failing_from(at: usize) -> Surroundings {
    tapped(move |call| if call.number < at { Fate::Pass } else { Fate::Fail })
}

#[test]
fn only_a_query_that_keeps_to_its_buckets_is_refreshed_by_them() {
    let mut dice = Dice(0);
    let scratch = lake_with_views(&mut dice, "PARTITIONED BY DAY");
    let session = scratch.session();
    session.rows(&format!("INSERT INTO t {}", rows(&mut dice)));
    let answer = session.cells("REFRESH ALL").unwrap();
    for (name, _, is_incremental) in VIEWS {
        let row = answer.iter().find(|row| row[0] == *name).unwrap();
        assert_eq!(row[3], is_incremental.to_string(), "{name}");
    }
    assert_views_are_right(&session, "after an insert");
}

#[test]
fn a_view_equals_its_query_after_changes_faults_and_races() {
    let layouts = [
        "PARTITIONED BY DAY",
        "PARTITIONED BY MONTH TBLPROPERTIES ('delta.enableDeletionVectors' = true)",
        "PARTITIONED BY HOUR",
        "",
    ];
    let seeds: Vec<u64> = (0..if is_long() { 40 } else { 4 }).collect();
    let steps = sum_over(&seeds, |number, seed| {
        let mut dice = Dice(*seed);
        let scratch = lake_with_views(&mut dice, layouts[number % layouts.len()]);
        let session = scratch.session();
        let mut story = format!("seed {seed}");
        let steps = if is_long() { 25 } else { 8 };
        for step in 0..steps {
            for sql in [change(&mut dice, step), change(&mut dice, step)] {
                attempt(&session, &sql);
                story += &format!("\n{sql}");
            }
            let at = dice.below(250) as usize;
            let rival = if dice.one_in(3) { "REFRESH ALL".into() } else { change(&mut dice, step) };
            let troubled = match dice.below(3) {
                0 => failing_from(at),
                1 => tapped(move |call| if call.number == at { Fate::FailAfter } else { Fate::Pass }),
                _ => {
                    story += &format!("\nat call {at}: {rival}");
                    let other = scratch.session();
                    overtaken(at, |_| true, move || attempt(&other, &rival)).0
                }
            };
            attempt(&scratch.session_in(troubled), "REFRESH ALL");
            session.cells("REFRESH ALL").unwrap_or_else(|error| panic!("{story}\n{error}"));
            assert_views_are_right(&session, &story);
        }
        session.rows("CHECK TABLE ALL TABLES");
        steps as usize
    });
    println!("{steps} troubled refreshes of {} views", VIEWS.len());
}

const NAMED: [&str; 4] = [
    "CREATE TABLE t PARTITIONED BY DAY AS SELECT CAST(value % 2 * 86400000 AS TIMESTAMP) AS __time,
        CASE value WHEN 2 THEN 'Zebulon' ELSE 'u' || value END AS who FROM range(6)",
    "CREATE MATERIALIZED VIEW daily AS SELECT FLOOR(__time TO DAY) AS __time, who AS person FROM t GROUP BY ALL",
    "CREATE MATERIALIZED VIEW by_year AS SELECT FLOOR(__time TO YEAR) AS year, min(person) AS first FROM daily GROUP BY 1",
    "INSERT INTO t VALUES ('1970-01-05', 'unrefreshed')",
];

fn lake_with_a_name() -> Scratch {
    let scratch = Scratch::new();
    NAMED.iter().for_each(|sql| _ = scratch.session().rows(sql));
    scratch
}

fn assert_views_are_clean(scratch: &Scratch, how: &str) {
    let in_views = |path: &String| !path.starts_with("t/");
    assert_eq!(witness::traces(scratch, "Zebulon").into_iter().find(in_views), None, "{how}");
    assert_eq!(scratch.session().rows("SELECT first FROM by_year"), ["u0"], "{how}");
}

#[test]
fn an_erasure_that_is_cut_short_reaches_the_views_by_a_refresh_or_a_second_run() {
    let statements =
        ["ERASE FROM t WHERE who = 'Zebulon'", "ERASE FROM t WHERE who = 'Zebulon' KEEP HISTORY"];
    let points = sum_over(&statements, |_, erase| {
        let scratch = lake_with_a_name();
        let before = scratch.image();
        let calls = trace(|surroundings| _ = scratch.session_in(surroundings).rows(erase));
        assert_views_are_clean(&scratch, erase);
        let follows_commit = |at: &usize| is_long() || calls[at - 1];
        let chosen: Vec<usize> = (1..calls.len()).filter(follows_commit).collect();
        for (number, at) in chosen.iter().enumerate() {
            scratch.restore(&before);
            attempt(&scratch.session_in(failing_from(*at)), erase);
            let session = scratch.session();
            let has_committed = session.rows("SELECT count(*) FROM t") == ["6"];
            let finish = if has_committed && number % 2 == 0 { "REFRESH ALL" } else { erase };
            session.rows(finish);
            assert_views_are_clean(&scratch, &format!("{erase}\ncut at call {at}, and finished by {finish}"));
        }
        chosen.len()
    });
    assert!(points > 10, "{points}");
    println!("{points} erasures cut short on their way to the views");
}

#[test]
fn an_erasure_in_all_tables_fails_while_a_view_shows_the_rows_of_a_dropped_source() {
    let scratch = lake_with_a_name();
    scratch.csv("DROP TABLE t; CREATE TABLE other (who STRING)");
    scratch.csv("ERASE FROM ALL TABLES WHERE who = 'nobody'");
    let erase = "ERASE FROM ALL TABLES WHERE who = 'Zebulon'";
    scratch.run(&["-e", erase]).failure("has not reached 1 materialized view");
    scratch.csv("CREATE TABLE t AS SELECT TIMESTAMP '1970-01-01' AS __time, 'u0' AS who");
    scratch.csv(erase);
    assert_views_are_clean(&scratch, erase);
}

#[test]
fn an_erasure_fails_while_a_view_has_the_rows_through_one_that_was_dropped() {
    let scratch = lake_with_a_name();
    scratch.csv("DROP MATERIALIZED VIEW daily; CREATE TABLE other AS SELECT 'Zebulon' AS who");
    scratch.csv("ERASE FROM other WHERE who = 'Zebulon'");
    let erase = "ERASE FROM t WHERE who = 'Zebulon'";
    scratch.run(&["-e", erase]).failure("has not reached 1 materialized view");
    scratch.csv(NAMED[1]);
    scratch.csv(erase);
    assert_views_are_clean(&scratch, erase);
}
