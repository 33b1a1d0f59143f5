//! A statement that is overtaken keeps its work, and finishes beside a stream of appends.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;

use super::cases::{MERGE, TABLE, UPDATE, VECTORS};
use super::lab::{inspect, prepare};
use super::tap::{Fate, tapped};
use crate::support::{Scratch, Sql};

const TURN: &str = "lake/t/_lakesh/turn";

/// Rows that each of the statements below must deal with: in an old chunk and a new one.
const ARRIVAL: &str =
    "INSERT INTO t (__time, id, who) VALUES ('1970-01-01', 1, 'u1'), ('1970-01-05', 2, 'u2')";

const AMENDED: &[&str] = &[
    UPDATE,
    "DELETE FROM t WHERE who IN (SELECT 'u' || value FROM range(2))",
    "UPDATE t SET who = s.name FROM (VALUES (1, 'one'), (2, 'two')) s(id, name) WHERE t.id = s.id",
    MERGE,
    "MERGE INTO t USING (VALUES (0), (3)) s(id) ON t.id = s.id WHEN NOT MATCHED BY SOURCE THEN DELETE",
    "INSERT OVERWRITE t VALUES ('1970-01-01', 0, 'only')",
    "REPLACE INTO t OVERWRITE WHERE __time >= '1970-01-02' AND __time < '1970-01-03'
     SELECT __time, id + 1, who FROM t WHERE __time >= '1970-01-02' AND __time < '1970-01-03'",
    "CREATE OR REPLACE TABLE t PARTITIONED BY DAY AS SELECT TIMESTAMP '1970-01-01' AS __time, 0 AS id, 'only' AS who",
    "OPTIMIZE t PARTITIONED BY DAY CLUSTERED BY who",
    "ALTER TABLE t ALTER COLUMN id TYPE DOUBLE",
    "ERASE FROM t WHERE who = 'u1'",
    "ERASE FROM t WHERE who = 'u1' KEEP HISTORY",
    "ERASE FROM t WHERE who = 'u1' KEEP HISTORY BY (id)",
];

/// These read what arrives through a query, or cannot be run twice, so they start again.
const RESTARTED: &[&str] = &[
    "DELETE FROM t WHERE id = (SELECT max(id) FROM t)",
    "INSERT OVERWRITE t SELECT __time, id + 1, who FROM t",
    "DELETE FROM t WHERE id IN (SELECT value FROM range(5) ORDER BY 1 LIMIT 2)",
    "DELETE FROM t WHERE id IN (SELECT num_rows FROM sys.segments)",
    "ERASE FROM t WHERE id IN (SELECT id + 2 FROM t WHERE __time > '1970-01-04') OR id = 5",
    "MARK UNUSED t ALL",
];

fn lake(setup: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    prepare(&scratch, &scratch.session(), &setup.join(";"));
    scratch
}

/// `KEEP HISTORY` takes effect with the first of its two commits, so a later rival comes after it.
fn has_redaction(log: &Path) -> bool {
    let mut files = std::fs::read_dir(log).unwrap().flat_map(|file| std::fs::read_to_string(file?.path()));
    files.any(|commit| commit.contains(r#""step":"start""#))
}

/// Runs `rivals` in turn, each just before a try of the statement's to commit. As any other writer would,
/// they hold back while it has claimed its turn. Returns its answer, and how many of them ran.
fn overtaken(scratch: &Scratch, statement: &str, rivals: &[&str]) -> (Vec<String>, usize) {
    let rivals: Vec<String> = rivals.iter().map(|rival| scratch.expand(rival)).collect();
    let (session, turn, count) = (scratch.session(), scratch.path(TURN), Arc::new(AtomicUsize::new(0)));
    let (ran, log) = (count.clone(), scratch.path("lake/t/_delta_log"));
    let surroundings = tapped(move |call| {
        let is_in_time = call.is_commit && !turn.exists() && !has_redaction(&log);
        if let Some(rival) = rivals.get(count.load(Relaxed)).filter(|_| is_in_time) {
            tokio::task::block_in_place(|| session.rows(rival));
            count.fetch_add(1, Relaxed);
        }
        Fate::Pass
    });
    let answer = scratch.session_in(surroundings).rows(&scratch.expand(statement));
    assert!(!scratch.path(TURN).exists(), "{statement}");
    (answer, ran.load(Relaxed))
}

/// What comes of the rivals, and then the statement.
#[track_caller]
fn assert_acts_last(setup: &[&str], statement: &str, rivals: &[&str]) -> Vec<String> {
    let (raced, serial) = (lake(setup), lake(setup));
    let (answer, ran) = overtaken(&raced, statement, rivals);
    assert!(ran > 0, "{statement}");
    for sql in rivals[..ran].iter().chain([&statement]) {
        serial.session().rows(&serial.expand(sql));
    }
    assert_eq!(inspect(&raced, statement).content, inspect(&serial, statement).content, "{statement}");
    assert_eq!(raced.session().rows("CHECK TABLE t").len(), 1, "{statement} leaves an orphan");
    answer
}

#[test]
fn a_statement_finishes_beside_appends_that_never_stop_and_covers_their_rows() {
    for statement in AMENDED.iter().chain(RESTARTED) {
        assert_acts_last(&[TABLE], statement, &[ARRIVAL; 1000]);
    }
    for statement in [UPDATE, MERGE] {
        assert_acts_last(&[TABLE, VECTORS], statement, &[ARRIVAL; 1000]);
    }
}

#[test]
fn the_files_that_were_staged_before_a_conflict_are_the_ones_committed() {
    for statement in AMENDED.iter().chain(&RESTARTED[..2]) {
        let scratch = lake(&[TABLE]);
        let staged = Arc::new(Mutex::new(BTreeSet::new()));
        let (rival, has_run, noted) = (scratch.session(), AtomicUsize::new(0), staged.clone());
        let surroundings = tapped(move |call| {
            if call.is_put && call.path.ends_with(".parquet") && has_run.load(Relaxed) == 0 {
                noted.lock().insert(PathBuf::from(format!("/{}", call.path)));
            }
            if call.is_commit && has_run.fetch_add(1, Relaxed) == 0 {
                tokio::task::block_in_place(|| rival.rows(ARRIVAL));
            }
            Fate::Pass
        });
        scratch.session_in(surroundings).rows(&scratch.expand(statement));
        let staged = staged.lock();
        assert!(!staged.is_empty(), "{statement}");
        assert!(staged.iter().all(|file| file.exists() == AMENDED.contains(statement)), "{statement}");
    }
}

#[test]
fn the_answer_counts_the_rows_that_arrived() {
    assert_eq!(assert_acts_last(&[TABLE], UPDATE, &[ARRIVAL]), ["2 3 0 3 0"]);
    let erased = assert_acts_last(&[TABLE], "ERASE FROM t WHERE who = 'u1'", &[ARRIVAL]);
    assert!(erased[0].starts_with("2 2 "), "{erased:?}");
}

#[test]
fn a_merge_withdraws_the_insert_of_each_key_that_arrives() {
    let arrivals = [10, 11].map(|id| format!("INSERT INTO t VALUES ('1970-01-02', {id}, 'first')"));
    let arrivals: Vec<&str> = arrivals.iter().map(String::as_str).collect();
    let source = "MERGE INTO t USING (SELECT TIMESTAMP '1970-01-02' AS __time, value AS id, 'merged' AS who
                  FROM range(4, 14)) s ON t.id = s.id";
    let upsert = format!("{source} WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *");
    assert_eq!(assert_acts_last(&[TABLE], &upsert, &arrivals), ["3 10 6 4 0"]);
    assert_eq!(assert_acts_last(&[TABLE, VECTORS], &upsert, &arrivals), ["4 10 6 4 0"]);
    let insert = format!("{source} WHEN NOT MATCHED THEN INSERT *");
    assert_eq!(assert_acts_last(&[TABLE], &insert, &arrivals), ["3 6 6 0 0"]);
    // A key that it had passed over goes.
    assert_eq!(assert_acts_last(&[TABLE], &insert, &["DELETE FROM t WHERE id = 4"]), ["2 9 9 0 0"]);
}

#[test]
fn an_erasure_covers_what_arrives_up_to_its_last_commit() {
    let came_and_went = [
        "INSERT INTO t VALUES ('1970-01-07', 9, 'secret'), ('1970-01-07', 10, 'v')",
        "DELETE FROM t WHERE id = 9",
    ];
    let hidden =
        ["INSERT INTO t VALUES ('1970-01-07', 9, 'secret')", "MARK UNUSED t INTERVAL '1970-01-07/P1D'"];
    for rivals in [&came_and_went[..1], &came_and_went, &hidden] {
        for at_commit in [0, 1] {
            let scratch = lake(&[TABLE, "UPDATE t SET who = 'secret' WHERE id = 0"]);
            let (rival, commits, rivals) = (scratch.session(), AtomicUsize::new(0), rivals.to_vec());
            let surroundings = tapped(move |call| {
                if call.is_commit && commits.fetch_add(1, Relaxed) == at_commit {
                    tokio::task::block_in_place(|| rivals.iter().for_each(|sql| drop(rival.rows(sql))));
                }
                Fate::Pass
            });
            scratch.session_in(surroundings).rows("ERASE FROM t WHERE who = 'secret'");
            assert_eq!(
                scratch
                    .csv("SELECT count(*) FROM read_parquet('lake/t/1970*/*.parquet') WHERE who = 'secret'"),
                "0\n"
            );
            for (path, bytes) in scratch.image().0 {
                assert!(!bytes.windows(6).any(|text| text == b"secret"), "{path}");
            }
            assert_eq!(scratch.session().rows("CHECK TABLE t").len(), 1);
        }
    }
}

#[test]
fn an_erasure_takes_the_orphan_of_a_write_that_died_after_its_search() {
    let scratch = lake(&[TABLE]);
    let (original, orphan) =
        (scratch.files("lake/t", ".parquet").remove(0), scratch.path("lake/t/orphan.parquet"));
    let (copy, has_run) = (orphan.clone(), AtomicUsize::new(0));
    let surroundings = tapped(move |call| {
        if call.is_put && has_run.fetch_add(1, Relaxed) == 0 {
            std::fs::copy(&original, &copy).unwrap();
        }
        Fate::Pass
    });
    scratch.session_in(surroundings).rows("ERASE FROM t WHERE id = 0");
    assert!(!orphan.exists());
}

#[test]
fn a_checkpoint_just_after_an_erasure_keeps_none_of_its_paths() {
    let scratch = lake(&[
        "CREATE TABLE t (id INT, who STRING) PARTITIONED BY (who) TBLPROPERTIES ('delta.checkpointInterval' = 1)",
        "INSERT INTO t VALUES (1, 'secret'), (2, 'other')",
    ]);
    let closing = scratch.path("lake/t/_delta_log/00000000000000000003.json");
    let (rival, has_run) = (scratch.session(), AtomicUsize::new(0));
    let surroundings = tapped(move |_| {
        if closing.exists() && has_run.fetch_add(1, Relaxed) == 0 {
            tokio::task::block_in_place(|| rival.rows("INSERT INTO t VALUES (3, 'other')"));
        }
        Fate::Pass
    });
    scratch.session_in(surroundings).rows("ERASE FROM t WHERE who = 'secret'");
    let checkpoint = "read_parquet('lake/t/_delta_log/00000000000000000004.checkpoint.parquet')";
    assert_eq!(scratch.csv(&format!("SELECT count(remove) FROM {checkpoint}")), "0\n");
    assert_eq!(scratch.csv("SELECT sum(id) FROM t"), "5\n");
}

#[test]
fn a_merge_whose_only_insert_is_withdrawn_adds_no_column() {
    let merge = "MERGE WITH SCHEMA EVOLUTION INTO t
        USING (SELECT TIMESTAMP '1970-01-02' AS __time, 10 AS id, 1 AS extra) s ON t.id = s.id
        WHEN NOT MATCHED THEN INSERT *";
    assert_acts_last(&[TABLE], merge, &["INSERT INTO t VALUES ('1970-01-02', 10, 'first')"]);
}

#[test]
fn a_vacuum_spares_an_orphan_that_commits_meanwhile() {
    let scratch = lake(&[TABLE, UPDATE]);
    // The append's commit is held back until the VACUUM has listed its files.
    let commit = scratch.path("lake/t/_delta_log/00000000000000000002.json");
    scratch.session().rows(ARRIVAL);
    let bytes = Mutex::new(Some(std::fs::read(&commit).unwrap()));
    std::fs::remove_file(&commit).unwrap();
    let surroundings = tapped(move |call| {
        if let Some(bytes) = bytes.lock().take_if(|_| call.is_commit) {
            std::fs::write(&commit, bytes).unwrap();
        }
        Fate::Pass
    });
    let answer = scratch.session_in(surroundings).rows("VACUUM t RETAIN 0 HOURS");
    assert!(answer[0].starts_with("4 "), "{answer:?}");
    assert_eq!(scratch.csv("SELECT sum(id) FROM t"), "18\n");
    inspect(&scratch, "after VACUUM");
}

#[test]
fn a_claim_that_a_dead_process_left_runs_out() {
    let scratch = lake(&[TABLE]);
    for claim in [r#"{"id":"x","length":{"secs":0,"nanos":200000000}}"#, "rubbish"] {
        scratch.write(TURN, claim);
        assert_eq!(scratch.session().rows("CHECK TABLE t").len(), 1);
        scratch.session().rows(ARRIVAL);
        assert!(!scratch.path(TURN).exists());
    }
}
