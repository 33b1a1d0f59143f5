//! The log stays in proportion to its commits, and loses a version only where the table says so.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;

use super::tap::{Fate, tapped};
use crate::delta_rs;
use crate::support::{Clock, Scratch, Sql};

const HOUR: i64 = 3_600_000;

/// Version n has n rows, and is n hours old. Every second one has a checkpoint.
fn versions(last: i64) -> (Scratch, Clock) {
    let (scratch, clock) = (Scratch::new(), Clock::at("2025-01-01T00:00:00Z"));
    let session = scratch.session_on(&clock);
    session.rows("CREATE TABLE t (n INT) TBLPROPERTIES ('delta.checkpointInterval' = 2, 'delta.logRetentionDuration' = '1 second')");
    for n in 1..=last {
        clock.pass(HOUR);
        let file = scratch.write("row.csv", format!("n\n{n}\n"));
        session.rows(&format!("LOAD '{}' INTO t LABEL 'l{n}'", file.display()));
    }
    (scratch, clock)
}

fn versions_with(scratch: &Scratch, suffix: &str) -> Vec<u64> {
    let version =
        |path: &std::path::PathBuf| path.file_name().unwrap().to_str().unwrap()[..20].parse().unwrap();
    scratch.files("lake/t/_delta_log", suffix).iter().map(version).collect()
}

#[test]
fn vacuum_and_clean_thin_the_checkpoints_and_lose_no_version() {
    let (scratch, clock) = versions(24);
    let before = scratch.image();
    for statement in ["VACUUM t", "CLEAN t"] {
        scratch.restore(&before);
        let session = scratch.session_on(&clock);
        session.rows(&format!("{statement} DRY RUN"));
        assert_eq!(versions_with(&scratch, ".checkpoint.parquet").len(), 12);
        session.rows(statement);
        assert_eq!(versions_with(&scratch, ".checkpoint.parquet"), [2, 4, 8, 16, 22, 24]);
        for version in 0..=24 {
            assert_eq!(
                session.rows(&format!("SELECT count(*) FROM t VERSION AS OF {version}")),
                [version.to_string()]
            );
        }
        assert_eq!(delta_rs::scan(&scratch.path("lake/t"), Some(13)).len(), 13);
    }
}

#[test]
fn a_checkpoint_stays_if_the_commits_before_it_are_gone() {
    let (scratch, clock) = versions(16);
    std::fs::remove_file(scratch.path("lake/t/_delta_log/00000000000000000009.json")).unwrap();
    scratch.session_on(&clock).rows("CLEAN t");
    assert_eq!(versions_with(&scratch, ".checkpoint.parquet"), [2, 4, 8, 10, 14, 16]);
}

#[test]
fn commits_go_only_under_the_property_and_labels_stay() {
    let (scratch, clock) = versions(10);
    let session = scratch.session_on(&clock);
    session.rows("ALTER TABLE t SET TBLPROPERTIES ('lakesh.logRetentionDuration' = '150 minutes')");
    assert!(scratch.csv("SHOW CREATE TABLE t").contains("lakesh.logRetentionDuration"));
    for statement in ["VACUUM t DRY RUN", "CLEAN t DRY RUN"] {
        let run = scratch.run(&["-e", statement]);
        assert!(run.stderr.contains("before 11 would be dropped"), "{run:?}");
    }
    session.rows("VACUUM t");
    assert_eq!(versions_with(&scratch, ".json"), [7, 8, 9, 10, 11]);
    assert_eq!(session.rows("SELECT count(*) FROM t TIMESTAMP AS OF '2025-01-01 07:30:00'"), ["7"]);
    scratch.run(&["-e", "SELECT * FROM t VERSION AS OF 6"]).failure("Readable versions: 7 to 11");
    assert!(scratch.csv("LOAD 'row.csv' INTO t LABEL 'l1'").contains("Label Already Exists"));
    assert_eq!(delta_rs::scan(&scratch.path("lake/t"), None).len(), 10);
    assert_eq!(session.rows("CHECK TABLE t").len(), 1);
}

#[test]
fn thinning_spares_the_checkpoint_at_which_another_statement_is_about_to_cut() {
    let (scratch, clock) = versions(16);
    scratch
        .session_on(&clock)
        .rows("ALTER TABLE t SET TBLPROPERTIES ('lakesh.logRetentionDuration' = '270 minutes')");
    // On a clock that is a little behind, the rival cuts at an earlier version.
    let rival = scratch.session_on(&Clock::at("2025-01-01T15:29:00Z"));
    clock.pass(-29 * HOUR / 60);
    let checkpoint = scratch.path("lake/t/_delta_log/00000000000000000011.checkpoint.parquet");
    let has_run = AtomicBool::new(false);
    let surroundings = tapped(move |_| {
        if checkpoint.exists() && !has_run.swap(true, Relaxed) {
            tokio::task::block_in_place(|| rival.rows("CLEAN t"));
        }
        Fate::Pass
    });
    scratch.session_in(clock.set_in(surroundings)).rows("CLEAN t");
    assert_eq!(versions_with(&scratch, ".json")[0], 11);
    assert_eq!(scratch.csv("SELECT count(*) FROM t VERSION AS OF 11"), "11\n");
}

#[test]
fn a_limit_on_the_history_reads_only_those_commits() {
    let (scratch, clock) = versions(6);
    // On a clock that stands still, so that the recorded times must be moved on.
    let session = scratch.session_on(&clock);
    for sql in ["DELETE FROM t WHERE n = 1", "DELETE FROM t WHERE n = 2", "VACUUM t RETAIN 0 HOURS"] {
        session.rows(sql);
    }
    let whole = session.rows("DESCRIBE HISTORY t");
    for limit in 0..=whole.len() {
        assert_eq!(session.rows(&format!("DESCRIBE HISTORY t LIMIT {limit}")), whole[..limit]);
    }

    let read = Arc::new(Mutex::new(Vec::new()));
    let noted = read.clone();
    let surroundings = tapped(move |call| {
        noted.lock().extend(
            call.path
                .split_once("_delta_log/")
                .and_then(|(_, name)| name.strip_suffix(".json")?.parse::<u64>().ok()),
        );
        Fate::Pass
    });
    scratch.session_in(surroundings).rows("DESCRIBE HISTORY t LIMIT 1");
    assert_eq!(read.lock().iter().min(), Some(&9));
}
