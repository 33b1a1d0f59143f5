//! `retention.strict`: no copy of an expired row outlives the kill.

use lakesh::Session;

use super::witness::{self, Past};
use super::{NAME, VECTORS_AND_FEED, traces};
use crate::support::{Clock, Scratch, Sql};

const DAY: i64 = 86_400_000;

/// It is 2025-01-10. The rows with the name are from before the 5th, and lie in every kind of place.
fn lake(properties: &str) -> (Scratch, Clock, Session) {
    let (scratch, clock) = (Scratch::new(), Clock::at("2025-01-10T00:00:00Z"));
    let session = scratch.session_on(&clock);
    scratch.write("a.csv", "id,at,who\nx,2025-01-01,Zebulon\ny,2025-01-09,Di\nz,,Zebulon\n7,2025-01-09,Cy\n");
    for sql in [
        &format!(
            "CREATE TABLE t (id INT, at TIMESTAMP, who STRING) PARTITIONED BY MONTH(at) {VECTORS_AND_FEED}"
        ),
        "INSERT INTO t VALUES (1, '2024-10-01', 'Zebulon'), (2, '2024-11-01', 'Zebulon'), (3, '2024-12-01', 'Zebulon')",
        "INSERT INTO t VALUES (4, '2025-01-01', 'Zebulon'), (5, '2025-01-09', 'Ann'), (6, '2025-01-02', 'Zebulon')",
        "DELETE FROM t WHERE id = 6",
        "LOAD '$SCRATCH/a.csv' INTO t WITH (max_filter_ratio = 1)",
        "OPTIMIZE t",
        "MARK UNUSED t INTERVAL '2024-10-01/P1M'",
        "REPLACE INTO t OVERWRITE WHERE at >= '2024-11-01' AND at < '2024-12-01' SELECT 8, TIMESTAMP '2024-11-02', 'Zebulon'",
        "ALTER TABLE t RENAME COLUMN at TO seen",
        &format!("ALTER TABLE t SET TBLPROPERTIES ({properties})"),
    ] {
        session.rows(&scratch.expand(sql));
    }
    (scratch, clock, session)
}

#[test]
fn every_copy_goes_and_the_versions_stay() {
    let rules =
        r#"'retention.rules' = '[{"type": "loadByPeriod", "period": "P5D"}, {"type": "dropForever"}]'"#;
    for limit in ["'retention.hours' = 120", rules] {
        let (scratch, _, session) =
            lake(&format!("{limit}, 'retention.strict' = true, 'file.delete.delay.ms' = 0"));
        let (past, image) = (Past::of(&scratch), scratch.image());
        let foreseen = session.rows("CLEAN t DRY RUN");
        assert!(scratch.image() == image);
        assert_eq!(session.rows("CLEAN t"), foreseen);
        assert_eq!(traces(&scratch), [""; 0]);
        past.assert_kept(&scratch, |line| line.contains(NAME));
        assert_eq!(session.rows("SELECT text FROM sys.load_errors"), ["y,2025-01-09,Di"]);

        let version = witness::latest_version(&scratch);
        assert_eq!(session.rows("CLEAN t"), ["0 0 0"]);
        assert_eq!(witness::latest_version(&scratch), version);
    }
}

#[test]
fn a_wrong_limit_can_be_undone_until_the_kill() {
    let (scratch, clock, session) = lake("'retention.hours' = 120, 'retention.strict' = true");
    let ids = || session.rows("SELECT id FROM t ORDER BY id").join(" ");
    let past = Past::of(&scratch);
    assert_eq!(session.rows("CLEAN t"), ["3 0 0"]);
    assert_eq!(ids(), "5 7");
    past.assert_kept(&scratch, |_| false);
    session.rows("MARK USED t INTERVAL '2024-11-01/P3M'");
    assert_eq!(ids(), "3 4 5 7 8");

    session.rows("CLEAN t");
    clock.pass(DAY);
    assert_eq!(session.rows("CLEAN t"), ["0 3 0"]);
    assert_eq!(traces(&scratch), [""; 0]);
    past.assert_kept(&scratch, |line| line.contains(NAME));
}

#[test]
fn rows_with_no_time_are_as_old_as_their_file() {
    let (scratch, clock) = (Scratch::new(), Clock::at("2025-01-10T00:00:00Z"));
    let session = scratch.session_on(&clock);
    session.rows(
        "CREATE TABLE t TBLPROPERTIES ('retention.hours' = 24, 'retention.strict' = true, 'file.delete.delay.ms' = 0)
         AS SELECT 'Zebulon' AS who",
    );
    session.rows("DELETE FROM t");
    clock.pass(2 * DAY);
    session.rows("INSERT INTO t VALUES ('Ann')");
    session.rows("CLEAN t");
    assert_eq!(traces(&scratch), [""; 0]);
    assert_eq!(session.rows("SELECT who FROM t UNION ALL SELECT who FROM t VERSION AS OF 0"), ["Ann"]);
}

#[test]
fn a_clean_that_is_not_strict_tells_what_it_kept() {
    let (_scratch, _, session) = lake("'retention.hours' = 120, 'file.delete.delay.ms' = 0");
    session.rows("CLEAN t");
    let warning = session.take_warnings().pop().unwrap();
    for place in [
        "1 used segment",
        "2 marked or replaced",
        "earlier versions",
        "statistics",
        "change feed",
        "1 rejected row",
    ] {
        assert!(warning.contains(place) && warning.contains("retention.strict"), "{place}: {warning}");
    }
}

#[test]
fn a_dry_run_counts_a_mixed_segment_and_a_fresh_error_stays() {
    for (delay, counts) in [(0, "1 1 0"), (DAY, "1 0 0")] {
        let scratch = Scratch::new();
        let session = scratch.session_on(&Clock::at("2025-01-10T00:00:00Z"));
        session.rows(&format!(
            "CREATE TABLE t (__time TIMESTAMP, n INT)
             TBLPROPERTIES ('retention.hours' = 48, 'retention.strict' = true, 'file.delete.delay.ms' = {delay})"
        ));
        session.rows("INSERT INTO t VALUES ('2020-01-01', 1), ('2025-01-09', 2)");
        scratch.write("a.parquet", "not Parquet");
        session.fails(&scratch.expand("LOAD '$SCRATCH/a.parquet' INTO t"), "a.parquet");
        let loads = session.rows("SELECT * FROM sys.loads");
        assert_eq!(loads.len(), 1);

        assert_eq!(session.rows("CLEAN t DRY RUN"), [counts]);
        assert_eq!(session.take_warnings().concat().contains("in every version"), delay == 0);
        assert_eq!(session.rows("CLEAN t"), [counts]);
        assert_eq!(session.rows("SELECT * FROM sys.loads"), loads);
    }
}
