//! `LOAD NEW`.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use super::Lake;
use crate::support::{Run, Scratch, Sql, wait_until};

/// Writes a file in the folder `in` that need not be waited for.
fn deliver(scratch: &Scratch, name: &str, content: &str) {
    let file = File::options().write(true).open(scratch.write(&format!("in/{name}"), content)).unwrap();
    file.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
}

impl Lake {
    fn deliver(&self, name: &str, content: &str) {
        deliver(&self.scratch, name, content);
    }

    /// Runs `LOAD NEW 'in/*' INTO t rest`. Answers the numbers of loaded rows and of files.
    #[track_caller]
    fn load_new(&self, rest: &str) -> String {
        let row = self.query(&format!("LOAD NEW '$SCRATCH/in/*' INTO t {rest}")).remove(0);
        let after_message: Vec<&str> = row.split_once(" OK ").unwrap().1.split(' ').collect();
        format!("{} {}", after_message[1], after_message.last().unwrap())
    }

    fn ids(&self) -> String {
        self.rows("SELECT id FROM t ORDER BY id").join(" ")
    }
}

#[test]
fn each_file_loads_once_however_it_is_named() {
    let lake = Lake::with(&[]);
    assert_eq!(lake.load_new(""), "0 0");
    assert!(lake.warnings().contains("no file matches"));
    lake.deliver("b.csv", "id\n1\n2\n");
    lake.deliver("empty.csv", "");
    assert_eq!(lake.load_new(""), "2 1");
    lake.deliver("a.csv", "id\n3\n");
    lake.deliver("empty.csv", "id\n4\n");
    assert_eq!(lake.load_new(""), "2 2");
    lake.scratch.csv("LOAD NEW './in/../in/*.csv' INTO t");
    lake.deliver("b.csv", "id\n1\n2\n5\n");
    assert_eq!(lake.load_new(""), "0 0");
    assert!(lake.warnings().contains("changed after being loaded"));
    assert_eq!(lake.ids(), "1 2 3 4");
    assert_eq!(
        lake.rows("SELECT split_part(path, '/in/', 2), status, version FROM sys.files ORDER BY path"),
        ["a.csv loaded 1", "b.csv loaded 0", "empty.csv loaded 1"]
    );
}

#[test]
fn the_record_outlives_the_history_and_is_rewound_with_the_rows() {
    let lake = Lake::with(&[]);
    // More than one page of the record.
    (0..300).for_each(|id| lake.deliver(&format!("{id}.csv"), &format!("id\n{id}\n")));
    assert_eq!(lake.load_new(""), "300 300");
    lake.deliver("late.csv", "id\n300\n");
    assert_eq!(lake.load_new(""), "1 1");
    // The first, the last and one in the middle of a page that is no longer the last.
    for name in ["0", "99", "150"] {
        lake.query(&format!("LOAD NEW '$SCRATCH/in/{name}.csv' INTO t"));
    }
    assert_eq!(lake.rows("SELECT count(*) FROM t"), ["301"]);
    lake.rows("RESTORE t TO VERSION AS OF 0");
    assert_eq!(lake.load_new(""), "1 1");
    for sql in [
        "ALTER TABLE t SET TBLPROPERTIES ('delta.setTransactionRetentionDuration' = 'interval 0 seconds')",
        "ERASE FROM t WHERE id > 1",
        "VACUUM t RETAIN 0 HOURS",
        "ALTER TABLE t RENAME TO u",
        "CREATE TABLE t CLONE u",
        "DROP TABLE u",
    ] {
        lake.rows(sql);
    }
    assert_eq!((lake.load_new("").as_str(), lake.ids().as_str()), ("0 0", "0 1"));
}

#[test]
fn a_bad_file_fails_the_load_or_is_skipped_until_it_changes() {
    let (lake, skip) = (Lake::with(&["CREATE TABLE t (id INT)"]), "WITH (on_error = 'skip_file')");
    lake.deliver("a.json", "{\"id\": 1}\n");
    lake.deliver("b.json", "{\"id\": 2}\n{\"id\": 3");
    lake.deliver("c.json", "{\"id\": 4}\n");
    lake.session.fails(&lake.scratch.expand("LOAD NEW '$SCRATCH/in/*' INTO t"), "b.json");
    assert_eq!(lake.ids(), "");
    assert_eq!(lake.load_new(skip), "2 2");
    assert_eq!(lake.load_new(skip), "0 0");
    assert!(lake.warnings().contains("could not be loaded before"));
    assert_eq!(lake.rows("SELECT status FROM sys.files ORDER BY path"), ["loaded", "skipped", "loaded"]);
    lake.deliver("b.json", "{\"id\": 2}\n{\"id\": 3}\n");
    assert_eq!((lake.load_new(skip).as_str(), lake.ids().as_str()), ("2 1", "1 2 3 4"));
}

#[test]
fn a_file_that_has_not_settled_is_left_for_the_next_run() {
    let lake = Lake::with(&["CREATE TABLE t (id INT)"]);
    let mut file = File::options().append(true).open(lake.scratch.write("in/a.csv", "id\n1\n")).unwrap();
    assert_eq!(lake.load_new("WITH (settle = 3600)"), "0 0");
    assert!(lake.warnings().contains("still being written"));
    file.write_all(b"2\n").unwrap();
    assert_eq!(lake.load_new("WITH (settle = 0.1)"), "2 1");
}

#[test]
fn a_field_that_was_only_null_gets_the_type_of_its_first_value() {
    let lake = Lake::with(&[]);
    lake.deliver("a.json", r#"{"id": 1, "n": null, "geo": {"city": "Oslo", "height": null}}"#);
    lake.load_new("");
    assert_eq!(lake.types("t"), "id BIGINT, geo STRUCT<city STRING>");
    lake.deliver("b.json", r#"{"id": 2, "n": 7, "geo": {"height": 1.5}}"#);
    lake.load_new("");
    assert_eq!(lake.types("t"), "id BIGINT, geo STRUCT<city STRING, height DOUBLE>, n BIGINT");
    assert_eq!(lake.rows("SELECT n, geo.height FROM t ORDER BY id"), ["NULL NULL", "7 1.5"]);
}

#[test]
fn a_row_knows_its_file() {
    let lake = Lake::with(&["CREATE TABLE t (id INT, _file STRING)"]);
    lake.deliver("a.csv", "id\n1\n");
    lake.deliver("b.csv", "id\n2\n");
    assert_eq!(lake.load_new("WHERE _file NOT LIKE '%a.csv'"), "1 2");
    assert_eq!(lake.rows("SELECT * FROM t"), [lake.scratch.expand("2 $SCRATCH/in/b.csv")]);
    assert_eq!(lake.query("SELECT * FROM '$SCRATCH/in/*.csv' WHERE _file LIKE '%a.csv'"), ["1"]);
}

#[test]
fn each_file_of_a_partial_update_sets_only_its_own_columns() {
    let lake = Lake::with(&[
        "CREATE TABLE t (id INT, a STRING, b STRING) TBLPROPERTIES ('compaction.key' = 'id')",
        "INSERT INTO t VALUES (1, 'a', 'b'), (2, 'a', 'b')",
    ]);
    lake.deliver("1.csv", "id,a\n1,A\n");
    lake.deliver("2.csv", "id,b\n1,B\n2,B\n");
    assert_eq!(lake.load_new("WITH (partial_columns = true)"), "3 2");
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY id"), ["1 A B", "2 a B"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_name_that_is_not_utf8_matters_only_if_it_matches() {
    use std::os::unix::ffi::OsStrExt;

    let lake = Lake::with(&[]);
    lake.deliver("a.csv", "id\n1\n");
    std::fs::write(lake.scratch.path("in").join(std::ffi::OsStr::from_bytes(b"caf\xe9.txt")), "id\n2\n")
        .unwrap();
    assert_eq!(lake.query("SELECT * FROM '$SCRATCH/**/*.csv'"), ["1"]);
    lake.session.fails(&lake.scratch.expand("LOAD NEW '$SCRATCH/in/*' INTO t"), "not UTF-8; rename it");
}

#[cfg(unix)]
#[test]
fn a_glob_follows_links_but_not_in_circles() {
    let lake = Lake::with(&[]);
    lake.deliver("deep/a.csv", "id\n1\n");
    lake.scratch.write("elsewhere/b.csv", "id\n2\n");
    for (link, target) in [("up", ".."), ("here", "."), ("out", "../../elsewhere")] {
        std::os::unix::fs::symlink(target, lake.scratch.path("in/deep").join(link)).unwrap();
    }
    assert_eq!(lake.query("SELECT * FROM '$SCRATCH/in/**/*.csv'"), ["1", "2"]);
}

#[cfg(unix)]
#[test]
fn loaders_that_follow_one_folder_share_its_files() {
    let scratch = Scratch::new();
    scratch.csv("CREATE TABLE t (id INT)");
    let follow = |_| {
        let mut command = scratch.command();
        command
            .args(["-e", "LOAD NEW 'in/*.csv' INTO t FOLLOW"])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command.spawn().unwrap()
    };
    let loaders = [0, 1].map(follow);
    let session = scratch.session();
    for id in 1..=3 {
        // Under a name that the glob passes over, until it is whole.
        std::fs::rename(
            scratch.write("in/.part", format!("id\n{id}\n")),
            scratch.path(&format!("in/{id}.csv")),
        )
        .unwrap();
        wait_until("the file is loaded", || !session.rows(&format!("FROM t WHERE id = {id}")).is_empty());
    }
    loaders.iter().for_each(crate::support::terminate);
    loaders.into_iter().for_each(|loader| _ = Run::from(loader.wait_with_output().unwrap()).success());
    assert_eq!(session.rows("SELECT id FROM t ORDER BY id"), ["1", "2", "3"]);
}
