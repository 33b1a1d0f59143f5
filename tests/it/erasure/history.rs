//! `KEEP HISTORY`: every version reads as before, less the person.

use lakesh::Session;

use super::witness::{self, Past};
use super::{NAME, TYPO, VECTORS_AND_FEED, table, traces};
use crate::support::{Scratch, Sql};

const ERASE: &str = "ERASE FROM t WHERE who = 'Zebulon' KEEP HISTORY";

/// Something of every kind, with the name among the changed rows and among the copied ones.
const BUSY_PAST: &[&str] = &[
    "UPDATE t SET id = 40 WHERE id = 4",
    "DELETE FROM t WHERE id = 5",
    "DELETE FROM t WHERE who = 'Zebulon' AND id = 8",
    "INSERT INTO t VALUES (20, '2020-01-04', 'Zebulon')",
    "UPDATE t SET id = id + 100 WHERE id IN (0, 1)",
    "MARK UNUSED t ALL",
    "MARK USED t ALL",
    "OPTIMIZE t",
    "RESTORE t TO VERSION AS OF 3",
    "REPLACE INTO t OVERWRITE WHERE __time >= '2020-01-03' SELECT 21, TIMESTAMP '2020-01-03', 'Cy'",
];

/// Runs `erase`, and checks that it leaves no trace, and the past as it was less the lines that are `erased`.
#[track_caller]
pub fn assert_redacts(
    scratch: &Scratch,
    session: &Session,
    erase: &str,
    erased: impl Fn(&str) -> bool,
) -> Vec<String> {
    assert!(!traces(scratch).is_empty(), "there is nothing to erase");
    let past = Past::of(scratch);
    let answer = session.cells(erase).unwrap().remove(0);
    assert_eq!(traces(scratch), [""; 0]);
    past.assert_kept(scratch, erased);
    assert_eq!(session.rows("CHECK TABLE t").len(), 1, "{:#?}", session.rows("CHECK TABLE t"));

    // Nothing is left to do.
    let image = scratch.files("lake/t", "");
    session.rows(erase);
    assert_eq!(scratch.files("lake/t", ""), image);
    answer
}

fn has_name(line: &str) -> bool {
    line.contains(NAME)
}

fn has_key(line: &str) -> bool {
    ["id=0 ", "id=4 ", "id=8 "].iter().any(|id| line.contains(id))
}

#[test]
fn every_version_and_change_loses_only_the_person() {
    let feed = "TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true')";
    for properties in [feed, VECTORS_AND_FEED] {
        let (scratch, session) = table(&format!("PARTITIONED BY DAY {properties}"), BUSY_PAST);
        let segments = "SELECT segment_id, unused_reason FROM sys.segments WHERE num_rows > 1 ORDER BY 1";
        let before = session.rows(segments);
        assert_eq!(assert_redacts(&scratch, &session, ERASE, has_name)[0], "3");
        assert_eq!(session.rows(segments), before);

        session.rows("RESTORE t TO VERSION AS OF 7");
        session.rows("MARK USED t ALL");
        assert_eq!(session.rows("SELECT id FROM t ORDER BY id").join(" "), "2 3 6 7 9 10 11 101");
    }
}

#[test]
fn a_partition_value_goes_from_every_commit_and_checkpoint() {
    let (scratch, session) = table(&format!("PARTITIONED BY (who) {VECTORS_AND_FEED}"), &BUSY_PAST[..9]);
    assert_redacts(&scratch, &session, ERASE, has_name);
}

#[test]
fn versions_that_were_unreadable_stay_so_and_lose_their_statistics() {
    for layout in ["PARTITIONED BY DAY", "PARTITIONED BY (who)"] {
        let past =
            [&BUSY_PAST[..5], &["OPTIMIZE t", "VACUUM t RETAIN 0 HOURS", "DELETE FROM t WHERE id = 2"]]
                .concat();
        let (scratch, session) = table(&format!("{layout} {VECTORS_AND_FEED}"), &past);
        assert_redacts(&scratch, &session, ERASE, has_name);
    }
}

#[test]
fn a_log_that_starts_from_a_checkpoint_keeps_its_labels() {
    let (scratch, session) = table(&format!("PARTITIONED BY DAY {VECTORS_AND_FEED}"), &BUSY_PAST[..2]);
    scratch.write("a.csv", "id,__time,who\n30,2020-01-01,Zebulon\n31,2020-01-01,Di\n");
    let load = "LOAD 'a.csv' INTO t LABEL 'once'";
    scratch.csv(load);
    session.rows("MARK UNUSED t INTERVAL '2020-01-03/P1D'");
    session.rows("ERASE FROM t WHERE who = 'Bob'");
    session.rows("UPDATE t SET id = 50 WHERE id = 1");
    assert_redacts(&scratch, &session, ERASE, has_name);
    assert!(scratch.csv(load).contains("Label Already Exists"));
    // And once more, from the checkpoint that the first has made.
    let past = Past::of(&scratch);
    session.rows("ERASE FROM t WHERE who = 'Di' KEEP HISTORY");
    past.assert_kept(&scratch, |line| line.contains("who=Di"));
    assert!(scratch.csv(load).contains("Label Already Exists"));
}

#[test]
fn a_key_reaches_the_older_forms_of_a_row() {
    let past = [
        "UPDATE t SET who = 'Zed' WHERE id IN (0, 4)",
        "INSERT INTO t VALUES (NULL, '2020-01-01', 'Zed'), (NULL, '2020-01-01', 'Ann')",
        "UPDATE t SET who = 'Zed' WHERE id = 8",
        "DELETE FROM t WHERE id = 8",
    ];
    for key in ["id", "id, __time"] {
        let (scratch, session) = table(&format!("PARTITIONED BY DAY {VECTORS_AND_FEED}"), &past);
        let erase = format!("ERASE FROM t WHERE who = 'Zed' KEEP HISTORY BY ({key})");
        assert_eq!(assert_redacts(&scratch, &session, &erase, |line| line.contains("who=Ze"))[0], "3");
    }
}

#[test]
fn columns_are_followed_through_renames_restores_and_new_types() {
    let swap = [
        "DELETE FROM t WHERE id = 0",
        "ALTER TABLE t RENAME COLUMN who TO person",
        "ALTER TABLE t ADD COLUMNS (who STRING)",
        "ALTER TABLE t ALTER COLUMN id TYPE STRING",
        "RESTORE t TO VERSION AS OF 1",
        "ALTER TABLE t RENAME COLUMN who TO name",
        "ALTER TABLE t ALTER COLUMN id TYPE BIGINT",
    ];
    for condition in ["name = 'Zebulon'", "person = 'Zebulon'", "id % 4 = 0"] {
        let (scratch, session) = table("PARTITIONED BY DAY", &swap);
        assert_redacts(&scratch, &session, &format!("ERASE FROM t WHERE {condition} KEEP HISTORY"), has_key);
    }
}

#[test]
fn a_dropped_column_still_finds_the_person() {
    let (scratch, session) = table("", &["ALTER TABLE t DROP COLUMN who"]);
    assert_redacts(&scratch, &session, &format!("{ERASE} BY (id)"), has_key);
}

#[test]
fn the_rest_of_a_condition_applies_where_a_dropped_column_is_absent() {
    let past = ["ALTER TABLE t DROP COLUMN __time", "INSERT INTO t VALUES (20, 'Zebulon')"];
    let condition = "(who = 'Zebulon' OR __time = '1999-01-01') AND id >= 0";
    let (scratch, session) = table("", &past);
    for unsure in ["__time IS NULL", "'Zebulon' IN (who, CAST(__time AS STRING))"] {
        session.fails(&format!("ERASE FROM t WHERE {unsure}"), "lack the dropped column __time");
    }
    assert_redacts(&scratch, &session, &format!("ERASE FROM t WHERE {condition} KEEP HISTORY"), has_name);

    let (scratch, session) = table("", &past);
    assert_eq!(session.cells(&format!("ERASE FROM t WHERE {condition}")).unwrap()[0][0], "4");
    assert_eq!(traces(&scratch), [""; 0]);
}

#[test]
fn a_name_that_another_column_had_is_searched_only_beside_that_column() {
    let past = [
        "ALTER TABLE t RENAME COLUMN id TO old",
        "ALTER TABLE t ADD COLUMNS (id INT)",
        "UPDATE t SET id = 1 WHERE who = 'Zebulon'",
    ];
    let (scratch, session) = table("", &past);
    session.fails("ERASE FROM t WHERE id = 1 KEEP HISTORY", "there id is the column that is now called old");
    assert_redacts(
        &scratch,
        &session,
        "ERASE FROM t WHERE id = 1 OR old IN (0, 4, 8) KEEP HISTORY",
        has_name,
    );
}

#[test]
fn versions_that_cannot_be_searched_are_named() {
    for (past, condition, words) in [
        (
            &["ALTER TABLE t DROP COLUMN who", "ALTER TABLE t ADD COLUMNS (name STRING)"][..],
            "name = 'Zebulon'",
            "versions 0 to 1 of t: they have no column name",
        ),
        (
            &[
                "ALTER TABLE t ADD COLUMNS (alt STRING)",
                "ALTER TABLE t RENAME COLUMN who TO old",
                "ALTER TABLE t RENAME COLUMN alt TO who",
            ],
            "who = 'Zebulon'",
            "there who is the column that is now called old",
        ),
        (
            &["ALTER TABLE t ALTER COLUMN __time TYPE STRING"],
            "__time = '1999'",
            "versions 0 to 1 of t: there __time is TIMESTAMP",
        ),
        (
            &["UPDATE t SET who = '7'", "ALTER TABLE t ALTER COLUMN who TYPE INT"],
            "who = 8",
            "versions 0 to 2 of t",
        ),
    ] {
        let (scratch, session) = table("", past);
        let before = scratch.image();
        for clause in ["", "DRY RUN", "KEEP HISTORY", "KEEP HISTORY DRY RUN"] {
            session.fails(&format!("ERASE FROM t WHERE {condition} {clause}"), words);
        }
        assert!(scratch.image() == before);
        session.rows("VACUUM t RETAIN 0 HOURS");
        assert_eq!(session.cells(&format!("ERASE FROM t WHERE {condition}")).unwrap()[0][0], "0");
    }
}

#[test]
fn a_typo_keeps_every_readable_version() {
    let past = [&BUSY_PAST[..3], &["OPTIMIZE t", "VACUUM t RETAIN 0 HOURS"], &BUSY_PAST[3..8]].concat();
    let (scratch, session) = table(&format!("PARTITIONED BY DAY {VECTORS_AND_FEED}"), &past);
    let crashed = scratch.write("lake/t/2020-01-01T00-00-00Z/.crashed.tmp", "PAR1 Zebulun");
    let past = Past::of(&scratch);
    assert_eq!(session.cells(TYPO).unwrap()[0][0], "0");
    past.assert_kept(&scratch, |_| false);
    assert!(!crashed.exists());
}

#[test]
fn a_file_too_large_for_the_memory_limit_gets_several_stand_ins() {
    let scratch = Scratch::new();
    scratch.csv(
        "CREATE TABLE t TBLPROPERTIES ('delta.enableDeletionVectors' = 'true') AS
         SELECT value AS id, CASE WHEN value % 1000 = 7 THEN 'Zebulon' END AS who, repeat('x', 500) || value AS pad FROM range(40000);
         DELETE FROM t WHERE id % 3 = 0; DELETE FROM t WHERE id % 5 = 0",
    );
    let sums = |test: &str| {
        scratch.csv(
            &[0, 1, 2]
                .map(|at| format!("SELECT count(*), sum(id) FROM t VERSION AS OF {at} WHERE {test};"))
                .concat(),
        )
    };
    let expected = sums("who IS NULL");
    scratch.run(&["--memory-limit", "32MB", "-e", ERASE]).success();
    assert_eq!(sums("true"), expected);
    assert_eq!(
        scratch.csv("SELECT count(*) > 1, count(*) - count(DISTINCT segment_id) FROM sys.segments"),
        "true,0\n"
    );
    assert!(witness::versions(&scratch, 2).iter().all(|version| version.ours == version.theirs));
}

#[test]
fn a_commit_file_keeps_its_time() {
    let (scratch, session) = table("PARTITIONED BY DAY", &BUSY_PAST[..3]);
    let commits = scratch.files("lake/t/_delta_log", ".json");
    let times =
        || commits.iter().map(|path| path.metadata().unwrap().modified().unwrap()).collect::<Vec<_>>();
    let before = times();
    session.rows(ERASE);
    assert_eq!(times(), before);
}

#[test]
fn a_session_that_has_an_older_version_in_memory_sees_the_clean_one() {
    let (scratch, session) = table("PARTITIONED BY DAY", &[]);
    let other = scratch.session();
    other.rows("SELECT who, count(*) FROM t GROUP BY 1");
    session.rows("DELETE FROM t WHERE id = 1");
    session.rows(ERASE);
    other.rows("INSERT INTO t VALUES (20, '2020-01-01', 'Cy')");
    assert_eq!(other.rows("SELECT who, count(*) FROM t GROUP BY 1 ORDER BY 1"), ["Ann 5", "Bob 3", "Cy 1"]);
}

#[test]
fn a_list_of_many_people_is_run_once_for_all_tables() {
    let scratch = Scratch::new();
    scratch.csv(
        "CREATE TABLE asked AS SELECT 'u' || value * 2 AS who FROM range(100000);
         CREATE TABLE t AS SELECT 'u' || value AS who FROM range(1000); DELETE FROM t WHERE who = 'u1'",
    );
    let answer =
        scratch.session().rows("ERASE FROM ALL TABLES WHERE who IN (SELECT who FROM asked) KEEP HISTORY");
    assert!(
        answer[0].starts_with("asked erased NULL 100000 ") && answer[1].starts_with("t erased NULL 500 "),
        "{answer:?}"
    );
    assert_eq!(scratch.csv("SELECT count(*) FROM t VERSION AS OF 0"), "500\n");
}
