//! Loads with a `merge_type`.

use super::Lake;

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
