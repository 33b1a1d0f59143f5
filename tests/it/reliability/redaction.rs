//! `ERASE … KEEP HISTORY`, cut short or stalled at each of its storage calls, with other statements in between.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lakesh::ErrorKind;

use super::cases::{HIDE, TABLE, VECTORS};
use super::lab::{inspect, prepare};
use super::tap::{Call, Fate, overtaken, tapped, trace};
use super::{is_long, sum_over};
use crate::erasure::witness::{self, Past, traces};
use crate::support::{Image, Scratch, Sql};

const ERASE: &str = "ERASE FROM t WHERE who = 'Zebulon' KEEP HISTORY REQUEST 'r'";
const OTHER: &str = "ERASE FROM t WHERE who = 'Yolanda' KEEP HISTORY";
const OTHER_PLAIN: &str = "ERASE FROM t WHERE who = 'Yolanda'";

const PAST: &[&str] = &[
    VECTORS,
    "ALTER TABLE t SET TBLPROPERTIES ('delta.checkpointInterval' = 3)",
    "INSERT INTO t VALUES ('1970-01-02', 10, 'Zebulon'), ('1970-01-02', 11, 'Yolanda'), ('1970-01-02', 12, 'u12')",
    "UPDATE t SET who = 'Zebulon' WHERE id = 2",
    "DELETE FROM t WHERE id = 12",
    HIDE,
];

/// What may run while the erasure is unfinished, and keeps the history.
const MEANWHILE: &[&str] = &[
    "INSERT INTO t VALUES ('1970-01-03', 20, 'u20'); INSERT INTO t VALUES ('1970-01-03', 21, 'u21')",
    "UPDATE t SET id = id + 100 WHERE id = 11; OPTIMIZE t; MARK USED t ALL",
    "VACUUM t",
    "RESTORE t TO VERSION AS OF 4",
    "ALTER TABLE t RENAME COLUMN id TO number; CLEAN t",
    OTHER,
];

/// A lake whose log starts from version 0 or, after an earlier erasure, from a checkpoint.
struct Lake {
    scratch: Scratch,
    before: Image,
    past: Past,
    /// The storage calls to strike at: all, or a share of them that is mostly after the first commit.
    calls: Vec<usize>,
}

impl Lake {
    fn new(scratch: Scratch, number: usize) -> Self {
        let cut = ["UPDATE t SET who = 'Zebulon' WHERE id = 0", "ERASE FROM t WHERE id = 5"];
        let setup = [&[TABLE][..], if number % 2 == 1 { &cut[..] } else { &[] }, PAST].concat();
        prepare(&scratch, &scratch.session(), &setup.join(";"));
        let (before, past) = (scratch.image(), Past::of(&scratch));
        let calls = trace(|surroundings| drop(scratch.session_in(surroundings).rows(ERASE)));
        let first = calls.iter().position(|is_commit| *is_commit).unwrap();
        let last = calls.iter().rposition(|is_commit| *is_commit).unwrap();
        let calls = match is_long() {
            true => (0..calls.len()).collect(),
            false => (first + number * 5..last).step_by((last - first) / 3).collect(),
        };
        Self { scratch, before, past, calls }
    }

    fn run(&self, statements: &str) {
        statements.split(';').for_each(|sql| drop(self.scratch.session().rows(sql)));
    }

    /// `gone` are the people who have been erased.
    fn assert_finished(&self, gone: &[&str], keeps_history: bool, how: &str) {
        println!("{how}");
        inspect(&self.scratch, how);
        assert_eq!(
            self.scratch.session().rows("CHECK TABLE t").iter().find(|row| row.starts_with("unfinished")),
            None
        );
        gone.iter().for_each(|name| assert_eq!(traces(&self.scratch, name), [""; 0], "{name}"));
        if keeps_history {
            self.past.assert_kept(&self.scratch, |line| gone.iter().any(|name| line.contains(name)));
        }
        let evidence = "SELECT count(*) > 0 FROM sys.erasures WHERE request = 'r' AND status = 'erased'";
        assert_eq!(self.scratch.session().rows(evidence), ["true"]);
    }
}

pub fn cut_short(scratch: fn() -> Scratch) {
    let cuts = sum_over(MEANWHILE, |number, meanwhile| {
        let lake = Lake::new(scratch(), number);
        for &at in &lake.calls {
            lake.scratch.restore(&lake.before);
            let version = witness::latest_version(&lake.scratch);
            let surroundings = tapped(move |call| if call.number >= at { Fate::Fail } else { Fate::Pass });
            let result = lake.scratch.session_in(surroundings).cells(ERASE);
            if witness::latest_version(&lake.scratch) == version + 1 {
                assert!(lake.scratch.session().rows("CHECK TABLE t")[0].starts_with("unfinished"));
            }
            lake.run(meanwhile);
            lake.run(ERASE);
            let gone: &[&str] = if *meanwhile == OTHER { &["Zebulon", "Yolanda"] } else { &["Zebulon"] };
            lake.assert_finished(gone, true, &format!("cut at call {at}, then {meanwhile}: {result:?}"));
        }
        lake.calls.len()
    });
    println!("{cuts} erasures cut short");
}

#[test]
fn an_erasure_that_was_cut_short_is_finished_whatever_ran_in_between() {
    cut_short(Scratch::new);
}

/// The rival finishes the stalled erasure, if that has committed, and then erases somebody else.
pub fn stall(scratch: fn() -> Scratch) {
    let stalls = sum_over(&[OTHER_PLAIN, "VACUUM t", OTHER, OTHER], |number, rival| {
        let lake = Lake::new(scratch(), number);
        for &at in &lake.calls {
            lake.scratch.restore(&lake.before);
            let (session, sql) = (lake.scratch.session(), *rival);
            let (surroundings, has_run) = overtaken(at, |_| true, move || session.rows(sql));
            let how = format!("stalled at call {at} for {rival}");
            match lake.scratch.session_in(surroundings).cells(ERASE) {
                // An erasure cannot confirm its commit once another has cut that off the log.
                Err(error) if error.kind() == ErrorKind::OutcomeUnknown && *rival == OTHER_PLAIN => {
                    lake.run(ERASE)
                }
                Err(error) => panic!("{how}: {error}"),
                Ok(_) => {}
            }
            if !has_run() {
                lake.run(rival);
            }
            let gone: &[&str] =
                if rival.starts_with("ERASE") { &["Zebulon", "Yolanda"] } else { &["Zebulon"] };
            lake.assert_finished(gone, *rival != OTHER_PLAIN, &how);
        }
        lake.calls.len()
    });
    println!("{stalls} erasures stalled");
}

#[test]
fn an_erasure_that_was_overtaken_puts_nobody_back() {
    stall(Scratch::new);
}

/// The rival replaces every commit while the erasure is reading them, and dies before it closes.
#[test]
fn two_runs_that_finish_one_erasure_mix_no_commits() {
    let lake = Lake::new(Scratch::new(), 0);
    let log = lake.scratch.path("lake/t/_delta_log");
    let stalls_at = |at: usize| {
        lake.scratch.restore(&lake.before);
        let rival =
            lake.scratch.session_in(tapped(|call| if call.is_commit { Fate::Fail } else { Fate::Pass }));
        let [commit, checkpoint] =
            ["json", "checkpoint.parquet"].map(|kind| log.join(format!("{:020}.{kind}", 7)));
        let is_reading =
            move |call: &Call| commit.exists() && !checkpoint.exists() && call.path.contains("_delta_log/");
        let (surroundings, has_run) =
            overtaken(at, is_reading, move || rival.fails("VACUUM t", "cannot finish"));
        lake.scratch.session_in(surroundings).rows(ERASE);
        lake.assert_finished(&["Zebulon"], true, &format!("stalled at read {at}"));
        has_run()
    };
    let stalls = (0..).step_by(if is_long() { 1 } else { 7 }).take_while(|at| stalls_at(*at)).count();
    assert!(stalls > 2);
}

/// In a bucket, each commit is replaced by a write of its own, which may be slow.
pub fn stall_writes(scratch: fn() -> Scratch) {
    let lake = Lake::new(scratch(), 1);
    for (at, sql) in (0..4).flat_map(|at| [(at, OTHER), (at, OTHER_PLAIN)]) {
        lake.scratch.restore(&lake.before);
        let rival = lake.scratch.session();
        let replaces_commit = |call: &Call| {
            call.path.contains("_delta_log/")
                && call.path.ends_with(".json")
                && call.is_put
                && !call.is_commit
        };
        let (surroundings, has_run) = overtaken(at, replaces_commit, move || rival.rows(sql));
        lake.scratch.session_in(surroundings).rows(ERASE);
        assert!(has_run());
        let how = format!("stalled at write {at} for {sql}");
        lake.assert_finished(&["Zebulon", "Yolanda"], sql == OTHER, &how);
    }
}

#[test]
fn a_checkpoint_that_an_erasure_overtakes_is_taken_back() {
    let scratch = Scratch::new();
    prepare(&scratch, &scratch.session(), &[&[TABLE], &PAST[..4]].concat().join(";"));
    scratch.csv("DELETE FROM t WHERE id = 12");
    let (rival, commit) = (scratch.session(), scratch.path("lake/t/_delta_log/00000000000000000006.json"));
    // The kernel has read the old log by the time that it starts to write.
    let is_checkpoint =
        move |call: &Call| commit.exists() && call.is_put && call.path.ends_with("6.checkpoint.parquet");
    let (surroundings, _) = overtaken(0, is_checkpoint, move || rival.rows(ERASE));
    scratch.session_in(surroundings).rows("INSERT INTO t VALUES ('1970-01-03', 20, 'u20')");
    assert_eq!(witness::latest_version(&scratch), 8);
    assert_eq!(traces(&scratch, "Zebulon"), [""; 0]);
    inspect(&scratch, "after both");
}

#[test]
fn an_erasure_starts_again_if_the_log_is_cleaned_under_it() {
    let scratch = Scratch::new();
    let retention = "ALTER TABLE t SET TBLPROPERTIES ('lakesh.logRetentionDuration' = 'interval 0 seconds')";
    prepare(&scratch, &scratch.session(), &[&[TABLE], PAST, &[retention]].concat().join(";"));
    let rival = scratch.session();
    let (surroundings, _) =
        overtaken(0, |call| call.path.contains("redactions"), move || rival.rows("CLEAN t"));
    scratch.session_in(surroundings).rows(ERASE);
    assert_eq!(scratch.csv("SELECT count(*) FROM t VERSION AS OF 7"), "4\n");
    assert_eq!(traces(&scratch, "Zebulon"), [""; 0]);
    inspect(&scratch, "after both");
}

#[test]
fn an_unfinished_erasure_is_in_a_format_that_older_releases_refuse() {
    let scratch = Scratch::new();
    prepare(&scratch, &scratch.session(), &[&[TABLE], PAST].concat().join(";"));
    let has_committed = AtomicBool::new(false);
    let surroundings =
        tapped(
            move |call| if has_committed.fetch_or(call.is_commit, Relaxed) { Fate::Fail } else { Fate::Pass },
        );
    scratch.session_in(surroundings).fails(ERASE, "run it again");
    let format = || crate::kernel::manifest(&scratch.path("lake/t"), None).unwrap()["format"].clone();
    assert_eq!(format(), 2);
    let session = scratch.session();
    session.fails("SELECT * FROM t VERSION AS OF 1", "cannot be read until ERASE has finished");
    assert_eq!(session.rows("SELECT status FROM sys.erasures"), ["unfinished"]);
    let dry_run = session.cells("ERASE FROM ALL TABLES WHERE who = 'Zebulon' DRY RUN").unwrap();
    assert_eq!(dry_run[0][..2], ["t", "unfinished"]);
    session.rows("KILL t ALL");
    assert_eq!(format(), 1);
    assert_eq!(session.rows("SELECT status, num_erased_rows FROM sys.erasures"), ["erased 2"]);
}

#[test]
fn a_statement_whose_manifest_an_erasure_takes_reports_no_damage() {
    let statements = ["VACUUM t RETAIN 0 HOURS", "KILL t ALL", "ERASE FROM t WHERE id = 1"];
    let pairs: Vec<_> = statements.iter().flat_map(|sql| [(*sql, ERASE), (*sql, OTHER_PLAIN)]).collect();
    sum_over(&pairs, |_, &(sql, erasure)| {
        let lake = Lake::new(Scratch::new(), 0);
        let stalls_at = |at: usize| {
            lake.scratch.restore(&lake.before);
            let rival = lake.scratch.session();
            let reads_manifest = |call: &Call| call.path.contains("_lakesh/manifests/") && !call.is_put;
            let (surroundings, has_run) = overtaken(at, reads_manifest, move || rival.rows(erasure));
            let result = lake.scratch.session_in(surroundings).cells(sql);
            assert!(result.is_ok(), "{sql}, overtaken at read {at} by {erasure}: {result:?}");
            has_run()
        };
        let stalls = (0..).take_while(|at| stalls_at(*at)).count();
        assert!(stalls > 0);
        stalls
    });
}

#[test]
fn a_plain_erasure_whose_log_another_cuts_still_counts_its_rows() {
    let scratch = Scratch::new();
    prepare(&scratch, &scratch.session(), &[&[TABLE], PAST].concat().join(";"));
    let (rival, commit) = (scratch.session(), scratch.path("lake/t/_delta_log/00000000000000000007.json"));
    let is_after_commit = move |call: &Call| commit.exists() && call.path.ends_with("8.json");
    let (surroundings, has_run) = overtaken(0, is_after_commit, move || rival.rows(OTHER_PLAIN));
    scratch.session_in(surroundings).rows("ERASE FROM t WHERE who = 'Zebulon' REQUEST 'r'");
    assert!(has_run());
    let evidence = "SELECT status, num_erased_rows FROM sys.erasures WHERE request = 'r'";
    assert_eq!(scratch.session().rows(evidence), ["erased 2"]);
    assert_eq!([traces(&scratch, "Zebulon"), traces(&scratch, "Yolanda")].concat(), [""; 0]);
    inspect(&scratch, "after both");
}

#[test]
fn a_lost_manifest_is_not_blamed_on_an_erasure_that_is_over() {
    let scratch = Scratch::new();
    prepare(&scratch, &scratch.session(), &[TABLE, HIDE].join(";"));
    let manifests = scratch.files("lake/t/_lakesh/manifests", ".json");
    scratch.csv("MARK USED t ALL; INSERT INTO t VALUES ('1970-01-03', 10, 'Zebulon')");
    scratch.csv(ERASE);
    manifests.iter().for_each(|path| std::fs::remove_file(path).unwrap());
    scratch.session().fails("RESTORE t TO VERSION AS OF 1", "is missing; restore it from a backup");
}
