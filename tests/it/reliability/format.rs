//! The promise that a lake opens in every later release.
//!
//! Each `tests/data/format-N` was written by the script beside it, and must never be written again.

use std::path::Path;

use serde_json::{Value, json};

use super::lab::inspect;
use crate::delta_rs::{self, wait};
use crate::erasure::witness::Past;
use crate::support::{DATA, Image, Scratch, Sql};

fn copy_of(fixture: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.restore(&Image::of_folder(&Path::new(DATA).join(fixture)));
    scratch
}

fn copy() -> Scratch {
    copy_of("format-1")
}

/// The actions of one kind in a table's log, the newest last.
fn actions(scratch: &Scratch, table: &str, kind: &str) -> Vec<Value> {
    let mut commits = scratch.files(&format!("lake/{table}/_delta_log"), ".json");
    commits.sort();
    let log: String = commits.iter().map(|path| std::fs::read_to_string(path).unwrap() + "\n").collect();
    let lines = log.lines().filter(|line| !line.is_empty());
    lines.filter_map(|line| serde_json::from_str::<Value>(line).unwrap().get(kind).cloned()).collect()
}

/// The format of the file that a release of format 1 takes for the manifest. It refuses any but 1.
fn format_for_older_releases(scratch: &Scratch, table: &str) -> Value {
    let metadata = actions(scratch, table, "metaData").pop().unwrap();
    let path = metadata["configuration"]["lakesh.manifest"].as_str().unwrap();
    let file = std::fs::read(scratch.path(&format!("lake/{table}/{path}"))).unwrap();
    serde_json::from_slice::<Value>(&file).unwrap()["format"].take()
}

const UNUSED: &str =
    "SELECT unused_reason, num_rows FROM sys.segments WHERE datasource = 't' AND NOT is_used ORDER BY 1";

#[test]
fn a_lake_of_format_1_opens_whole() {
    let scratch = copy();
    inspect(&scratch, "format 1");
    let session = scratch.session();
    assert_eq!(session.rows("SELECT id, who FROM t ORDER BY id"), ["1 ann", "5 eve", "7 gus", "9 ivy"]);
    assert_eq!(session.rows("SELECT count(*) FROM t VERSION AS OF 0"), ["6"]);
    assert_eq!(session.rows("SELECT id FROM t WHERE who = 'eve'"), ["5"]);
    assert!(
        session
            .rows("EXPLAIN ANALYZE SELECT id FROM t WHERE who = 'eve'")
            .concat()
            .contains("segments_indexed=1")
    );
    assert_eq!(session.rows("SELECT id, _change_type FROM table_changes('t', 1, 1)"), ["3 delete"]);
    assert_eq!(
        session.rows(
            "SELECT datasource, unused_reason, num_rows FROM sys.segments WHERE NOT is_used ORDER BY 1, 2"
        ),
        ["db.old expired 1", "t marked 3", "t replaced 1"]
    );
    assert_eq!(
        session.rows("SELECT label, line, text FROM sys.load_errors"),
        ["first 3 1970-01-04,many,zed"]
    );
    assert_eq!(session.rows("SELECT type, status FROM sys.tasks"), ["kill SUCCESS"]);
    assert_eq!(session.rows("SELECT * FROM named"), ["4"]);
    assert_eq!(session.rows("SELECT topic, partition, next_offset FROM sys.streams"), ["prices 0 3"]);
    assert_eq!(session.rows("SELECT item, price FROM prices ORDER BY 1"), ["milk 2", "tea 4"]);

    scratch.write("again.csv", "__time,id,who\n1970-01-04,9,ivy\n");
    assert!(scratch.csv("LOAD 'again.csv' INTO t LABEL 'first'").contains("Label Already Exists"));
    session.fails("INSERT INTO t VALUES (TIMESTAMP '1970-01-01', -1, 'x')", "positive");
    assert_eq!(session.rows("CLEAN prices"), ["0 0 0"]);
    session.rows("MARK USED t INTERVAL '1970-01-01/P1D'");
    assert_eq!(session.rows("SELECT count(*) FROM t"), ["7"]);
    session.rows("KILL t ALL");
    inspect(&scratch, "format 1, changed");
}

#[test]
fn a_table_of_format_1_migrates_with_its_next_manifest() {
    let scratch = copy();
    let session = scratch.session();
    session.rows(super::cases::INSERT);
    assert_eq!(format_for_older_releases(&scratch, "t"), 1);

    session.rows("MARK UNUSED t INTERVAL '1970-01-04/P1D'");
    assert_eq!(format_for_older_releases(&scratch, "t"), 2);
    assert_eq!(scratch.session().rows(UNUSED), ["marked 3", "marked 1", "replaced 1"]);
    let changes_of_metadata = actions(&scratch, "t", "metaData").len();
    session.rows("MARK USED t INTERVAL '1970-01-01/P1D'");
    session.rows("VACUUM t RETAIN 0 HOURS");
    assert_eq!(actions(&scratch, "t", "metaData").len(), changes_of_metadata);
    assert_eq!(scratch.session().rows(UNUSED), ["marked 1", "replaced 1"]);
    inspect(&scratch, "format 1, migrated");
}

#[test]
fn a_restore_to_before_the_migration_brings_back_the_manifest_of_that_version() {
    for is_by_lakesh in [true, false] {
        let scratch = copy();
        scratch.session().rows("MARK UNUSED t ALL");
        if is_by_lakesh {
            scratch.session().rows("RESTORE t TO VERSION AS OF 5");
        } else {
            wait(delta_rs::open(&scratch.path("lake/t")).restore().with_version_to_restore(5)).unwrap();
        }
        let session = scratch.session();
        assert_eq!(session.rows(UNUSED), ["marked 3", "replaced 1"]);
        session.rows("VACUUM t RETAIN 0 HOURS");
        session.rows("MARK USED t INTERVAL '1970-01-01/P1D'");
        assert_eq!(session.rows("SELECT count(*) FROM t"), ["7"]);
        assert_eq!(format_for_older_releases(&scratch, "t"), 2);
        inspect(&scratch, "format 1, restored");
    }
}

#[test]
fn an_offset_of_format_1_gets_a_time_that_never_expires() {
    let scratch = copy();
    scratch.session().rows("DELETE FROM prices WHERE item = 'tea'");
    let is_offset = |txn: &Value| txn["appId"].as_str().unwrap().starts_with("lakesh.offset/");
    let offset = actions(&scratch, "prices", "txn").into_iter().rfind(is_offset).unwrap();
    assert_eq!((&offset["version"], &offset["lastUpdated"]), (&json!(3), &json!(253_370_764_800_000_i64)));
}

#[test]
fn a_lake_of_format_2_opens_whole() {
    let scratch = copy_of("format-2");
    inspect(&scratch, "format 2");
    let session = scratch.session();
    assert_eq!(format_for_older_releases(&scratch, "t"), 2);
    assert_eq!(session.rows("SELECT id, who FROM t ORDER BY id"), ["1 ann", "5 eve", "7 gus"]);
    assert_eq!(session.rows(UNUSED), ["marked 3", "replaced 1"]);
    session.fails("INSERT INTO t VALUES (TIMESTAMP '1970-01-01', 8, 'flo')", "not_flo");
    session.rows("MARK USED t INTERVAL '1970-01-01/P1D'");
    assert_eq!(session.rows("SELECT count(*) FROM t"), ["6"]);

    session.rows("INSERT INTO people (name) VALUES ('cy')");
    assert_eq!(
        session.rows("SELECT id, name, born_in, visits, notes ->> 'likes' FROM people ORDER BY id"),
        ["1 ann 1990 3 tea", "2 bo 1990 0 NULL", "3 cy 1990 0 NULL"]
    );
    assert_eq!(
        session.rows("SELECT who, mail FROM people VERSION AS OF 1 WHERE id = 2"),
        ["bo bo@example.com"]
    );
    inspect(&scratch, "format 2, changed");
}

#[test]
fn a_newer_format_is_refused() {
    let scratch = copy();
    for path in scratch.files("lake/t/_lakesh/manifests", ".json") {
        std::fs::write(path, r#"{"format": 3, "anything": []}"#).unwrap();
    }
    let before = scratch.image();
    for sql in [
        "SHOW SEGMENTS FROM t",
        "KILL t ALL",
        "VACUUM t RETAIN 0 HOURS",
        "CHECK TABLE t",
        "DELETE FROM t",
        super::cases::INSERT,
    ] {
        scratch.session().fails(sql, "upgrade lakesh");
    }
    assert!(scratch.image() == before);
}

#[test]
fn a_lake_of_format_1_keeps_its_history_and_offsets_through_an_erasure() {
    let scratch = copy();
    let (session, past) = (scratch.session(), Past::of(&scratch));
    session.rows("ERASE FROM t WHERE who IN ('eve', 'zed') KEEP HISTORY");
    past.assert_kept(&scratch, |line| line.contains("who=eve"));
    assert_eq!(session.rows("SELECT count(*) FROM sys.load_errors"), ["0"]);
    session.rows("ERASE FROM prices WHERE item = 'tea' KEEP HISTORY");
    assert_eq!(session.rows("SELECT topic, partition, next_offset FROM sys.streams"), ["prices 0 3"]);
    inspect(&scratch, "format 1, erased");
}
