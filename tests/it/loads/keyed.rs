//! Loads with a `merge_type`.

use super::Lake;
use crate::erasure::witness::traces;
use crate::support::{Clock, Scratch};

fn keyed() -> Lake {
    Lake::with(&[
        "CREATE TABLE t (k INT, seq INT, v STRING) TBLPROPERTIES ('compaction.key' = 'k', 'compaction.order' = 'seq')",
        "INSERT INTO t VALUES (1, 5, 'one'), (2, 5, 'two')",
    ])
}

#[test]
fn an_upsert_keeps_the_greatest_order_of_each_key() {
    let lake = keyed();
    let csv = "k,seq,v\n1,4,stale\n2,7,new\n2,6,older\n3,1,first\n3,1,last\n,1,a\n,1,b\n";
    assert_eq!(lake.load("a.csv", csv, "t LABEL 'u' WITH (merge_type = 'append')"), "Success 7 7 0 0");
    assert_eq!(
        lake.rows("SELECT k, v FROM t ORDER BY k, v"),
        ["1 one", "2 new", "3 last", "NULL a", "NULL b"]
    );
    assert!(lake.load("a.csv", csv, "t LABEL 'u' WITH (merge_type = 'append')").starts_with("Label Already"));
}

#[test]
fn keys_are_deleted_outright_or_by_a_condition() {
    let lake = keyed();
    lake.load(
        "a.csv",
        "k,seq,v,gone\n1,6,,1\n3,1,three,0\n4,1,never,1\n",
        "t WITH (merge_type = MERGE, delete = 'gone = 1')",
    );
    assert_eq!(lake.rows("SELECT k FROM t ORDER BY k"), ["2", "3"]);
    lake.load("a.csv", "k\n2\n9\n", "t WITH (merge_type = DELETE)");
    assert_eq!(lake.rows("SELECT k FROM t"), ["3"]);
}

#[test]
fn partial_columns_leave_the_others() {
    let (lake, options) = (keyed(), "partial_columns = true, columns = 'k, v'");
    lake.refuses("a.csv", "1,uno\n7,seven\n", &format!("t WITH ({options})"), "strict_mode");
    lake.load("a.csv", "1,uno\n7,seven\n", &format!("t WITH ({options}, strict_mode = false)"));
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY k"), ["1 5 uno", "2 5 two", "7 NULL seven"]);
}

#[test]
fn a_load_appends_unless_it_is_told_otherwise_and_has_a_key() {
    let lake = keyed();
    lake.load("a.csv", "k,seq,v\n1,9,again\n", "t");
    assert_eq!(lake.rows("SELECT count(*) FROM t WHERE k = 1"), ["2"]);
    lake.refuses("a.csv", "v\nx\n", "t WITH (partial_columns = true)", "every key column");
    lake.refuses("a.csv", "k\n1\n", "t WITH (merge_type = MERGE)", "delete");
    lake.rows("CREATE TABLE plain (k INT)");
    lake.refuses("a.csv", "k\n1\n", "plain WITH (merge_type = DELETE)", "compaction.key");
}

/// Loads one change of a key: its columns, and then whether it is a deletion.
fn apply(lake: &Lake, columns: &str, change: &str) {
    lake.load(
        "change.csv",
        format!("{columns},gone\n{change}\n"),
        "t WITH (merge_type = MERGE, delete = 'gone = 1')",
    );
}

#[test]
fn changes_in_any_order_leave_what_they_would_in_their_own() {
    let changes = ["7,1,first,0", "7,2,second,0", "7,3,,1"];
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let lake = keyed();
        order.iter().for_each(|at| apply(&lake, "k,seq,v", changes[*at]));
        assert_eq!(lake.rows("SELECT v FROM t WHERE k = 7"), [""; 0], "{order:?}");
        apply(&lake, "k,seq,v", "7,4,reborn,0");
        assert_eq!(lake.rows("SELECT v FROM t WHERE k = 7"), ["reborn"], "{order:?}");
    }
}

#[test]
fn a_deletion_is_remembered_through_a_rename_and_until_its_retention_ends() {
    let (scratch, clock) = (Scratch::new(), Clock::at("2025-03-01T00:00:00Z"));
    let lake = Lake { session: scratch.session_on(&clock), scratch };
    lake.rows(
        "CREATE TABLE t (k INT, seq INT)
        TBLPROPERTIES ('compaction.key' = 'k', 'compaction.order' = 'seq', 'delete.retention.ms' = 1000)",
    );
    apply(&lake, "k,seq", "7,3,1");
    lake.rows("ALTER TABLE t RENAME COLUMN seq TO lsn");
    clock.pass(999);
    lake.rows("CLEAN t");
    apply(&lake, "k,lsn", "7,2,0");
    assert_eq!(lake.rows("SELECT count(*) FROM t"), ["0"]);
    clock.pass(1);
    apply(&lake, "k,lsn", "7,2,0");
    assert_eq!(lake.rows("SELECT count(*) FROM t"), ["1"]);
}

#[test]
fn an_erasure_takes_a_deleted_key_and_leaves_the_others() {
    for history in ["", "KEEP HISTORY"] {
        let lake = Lake::with(&[
            "CREATE TABLE t (k STRING, seq INT, v STRING) TBLPROPERTIES ('compaction.key' = 'k', 'compaction.order' = 'seq')",
        ]);
        apply(&lake, "k,seq,v", "Zebulon,3,x,1\nother,3,x,1");
        lake.rows("ALTER TABLE t RENAME COLUMN k TO name");
        lake.rows(&format!("ERASE FROM t WHERE name = 'Zebulon' AND v = 'x' {history}"));
        assert!(lake.warnings().contains("erase by name alone"));
        assert_ne!(traces(&lake.scratch, "Zebulon"), [""; 0]);
        lake.rows(&format!("ERASE FROM t WHERE name = 'Zebulon' {history}"));
        assert_eq!(traces(&lake.scratch, "Zebulon"), [""; 0]);
        apply(&lake, "name,seq,v", "other,2,late,0");
        assert_eq!(lake.rows("SELECT count(*) FROM t"), ["0"]);
    }
}

#[test]
fn a_clone_has_the_deleted_keys_of_its_version_unless_they_were_vacuumed() {
    let lake = keyed();
    apply(&lake, "k,seq,v", "7,3,,1");
    apply(&lake, "k,seq,v", "8,3,,1");
    for sql in ["VACUUM t RETAIN 0 HOURS", "CREATE TABLE old CLONE t VERSION AS OF 2"] {
        lake.rows(sql);
    }
    assert!(lake.warnings().contains("can bring such a key back"));
    for sql in ["CHECK TABLE old", "ALTER TABLE t RENAME TO source", "CREATE TABLE t CLONE source"] {
        lake.rows(sql);
    }
    apply(&lake, "k,seq,v", "8,2,late,0");
    assert_eq!(lake.rows("SELECT k FROM t ORDER BY k"), ["1", "2"]);
}
