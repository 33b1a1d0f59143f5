//! The promise that a lake opens in every later release.
//!
//! `tests/data/format-1` was written by `format-1.sql` beside it, and must never be written again.

use std::path::Path;

use super::lab::inspect;
use crate::erasure::witness::Past;
use crate::support::{DATA, Image, Scratch, Sql};

fn copy() -> Scratch {
    let scratch = Scratch::new();
    scratch.restore(&Image::of_folder(&Path::new(DATA).join("format-1")));
    scratch
}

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
fn a_newer_format_is_refused() {
    let scratch = copy();
    for path in scratch.files("lake/t/_lakesh/manifests", ".json") {
        std::fs::write(path, r#"{"format": 2, "anything": []}"#).unwrap();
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
