//! A labelled load happens once.

use super::Lake;

const TABLE: &str = "CREATE TABLE t (id INT)";
const REPEAT: &str = "Label Already Exists 0 0 0 0";
const LOADED: &str = "Success 1 1 0 0";

#[test]
fn only_the_label_is_compared_and_a_failure_frees_it() {
    let lake = Lake::with(&[TABLE, "CREATE TABLE other (id INT)"]);
    lake.refuses("a.csv", "id\nbad\n", "t LABEL 'day:1'", "bad");
    assert_eq!(lake.load("a.csv", "id\n1\n", "t LABEL 'day:1'"), LOADED);
    assert_eq!(lake.load("b.csv", "id\n2\n", "t LABEL 'day:1'"), REPEAT);
    assert_eq!(lake.load("b.csv", "id\n2\n", "other LABEL 'day:1'"), LOADED);
    for label in [String::new(), "a b".into(), "é".into(), "x".repeat(129)] {
        lake.refuses("a.csv", "id\n1\n", &format!("t LABEL '{label}'"), "not a label");
    }
    assert_eq!(lake.rows("SELECT * FROM t"), ["1"]);
}

#[test]
fn undoing_a_load_frees_its_label_and_redoing_it_takes_it_again() {
    let lake = Lake::with(&[TABLE]);
    lake.load("a.csv", "id\n1\n", "t LABEL 'a'");
    lake.load("a.csv", "id\n2\n", "t LABEL 'b'");
    lake.rows("RESTORE t TO VERSION AS OF 1");
    lake.rows("RESTORE t TO VERSION AS OF 2");
    assert_eq!(lake.load("a.csv", "id\n2\n", "t LABEL 'b'"), REPEAT);
    lake.rows("RESTORE t TO VERSION AS OF 1");
    assert_eq!(lake.load("a.csv", "id\n1\n", "t LABEL 'a'"), REPEAT);
    assert_eq!(lake.load("a.csv", "id\n2\n", "t LABEL 'b'"), LOADED);
    lake.rows("CREATE OR REPLACE TABLE t (id INT)");
    assert_eq!(lake.load("a.csv", "id\n1\n", "t LABEL 'a'"), LOADED);
}

#[test]
fn a_label_expires_only_if_the_table_says_so() {
    let lake = Lake::with(&[TABLE]);
    lake.load("a.csv", "id\n1\n", "t LABEL 'a'");
    lake.rows(
        "ALTER TABLE t SET TBLPROPERTIES ('delta.setTransactionRetentionDuration' = 'interval 0 seconds')",
    );
    assert_eq!(lake.load("a.csv", "id\n1\n", "t LABEL 'a'"), LOADED);
}

#[test]
fn erase_keeps_labels_and_reaches_rejected_rows() {
    let lake = Lake::with(&["CREATE TABLE t (id INT, who STRING)"]);
    lake.load("a.csv", "id,who\n1,ann\nx,zed\ny,bob\n2,bob\n", "t LABEL 'a' WITH (max_filter_ratio = 1)");
    lake.refuses("a.csv", "id,who\nx,zed\n", "t", "zed");
    // The table never held this name, and the rejects did.
    lake.rows("ERASE FROM t WHERE who = 'zed'");
    assert_eq!(lake.rows("SELECT text FROM sys.load_errors"), ["y,bob"]);
    assert_eq!(lake.rows("SELECT count(*) FROM sys.loads WHERE message LIKE '%zed%'"), ["0"]);
    lake.rows("ERASE FROM t WHERE who = 'bob'");
    assert_eq!(lake.rows("SELECT count(*) FROM sys.load_errors"), ["0"]);
    assert!(lake.scratch.csv("LOAD 'a.csv' INTO t LABEL 'a'").contains("Label Already Exists,FINISHED"));
}

#[test]
fn racing_processes_load_each_label_once_into_a_new_table() {
    let lake = Lake::with(&[]);
    let scratch = &lake.scratch;
    let answers: Vec<String> = std::thread::scope(|scope| {
        let load = |n: usize| {
            let sql = format!("LOAD STDIN INTO t LABEL 'l{}'", n % 2);
            scope.spawn(move || {
                scratch.run_with_input(&["--format", "csv", "-e", &sql], format!("id\n{}\n", n % 2)).success()
            })
        };
        (0..8).map(load).collect::<Vec<_>>().into_iter().map(|racer| racer.join().unwrap()).collect()
    });
    assert_eq!(answers.iter().filter(|answer| answer.contains("Success")).count(), 2, "{answers:?}");
    assert_eq!(lake.rows("SELECT id FROM t ORDER BY id"), ["0", "1"]);
}

#[test]
fn a_script_on_standard_input_cannot_also_be_the_data() {
    Lake::with(&[])
        .scratch
        .run_with_input(&[], "LOAD STDIN INTO t;\nid\n1\n")
        .failure("holds the statements");
}
