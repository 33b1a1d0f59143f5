//! Tables whose logs spell paths as other writers do. Replay matches a `remove` to its `add` by the
//! path's bytes, so each statement must repeat the spelling that it found.

use lakesh::Session;
use serde_json::Value;

use crate::support::{Scratch, Sql};

/// A partition's folder in storage, and how a log may spell it.
const SPELLINGS: [(&str, &str); 7] = [
    ("town=Tromsø", "town=Tromsø"),
    ("town=Tromsø", "town=Troms%c3%b8"),
    ("town=Mo i Rana", "town=Mo i Rana"),
    ("town=Oslo", "town%3DOslo"),
    ("town=A%3AB ø", "town=A%253AB%20ø"),
    ("town=Tromsø", "file://$LAKE/t/town=Tromsø"),
    ("town=Mo i Rana", "file:$LAKE/t/town=Mo%20i%20Rana"),
];

/// A table `t` at version 2, with the ids 1 to 3 in one file and 4 in another.
struct Respelled {
    scratch: Scratch,
    /// Has been open since the start, so it follows the log commit by commit.
    follower: Session,
    spelling: String,
    /// The names of the two files.
    files: Vec<String>,
}

impl Respelled {
    fn new(folder: &str, spelling: &str, properties: &str) -> Self {
        let scratch = Scratch::new();
        let spelling = scratch.expand(spelling);
        let session = scratch.session();
        session.rows(&format!(
            "CREATE TABLE t (id INT, town STRING) PARTITIONED BY (town) TBLPROPERTIES ({properties})"
        ));
        session.rows("INSERT INTO t VALUES (1, 'X'), (2, 'X'), (3, 'X')");
        session.rows("INSERT INTO t VALUES (4, 'X')");
        std::fs::rename(scratch.path("lake/t/town=X"), scratch.path("lake/t").join(folder)).unwrap();
        std::fs::remove_dir_all(scratch.path("lake/t/_lakesh")).ok();
        let mut files = Vec::new();
        for commit in scratch.files("lake/t/_delta_log", ".json") {
            let mut text = String::new();
            for line in std::fs::read_to_string(&commit).unwrap().lines() {
                let mut action: Value = line.parse().unwrap();
                if let Some(add) = action.get_mut("add") {
                    let name = add["path"].as_str().unwrap().strip_prefix("town=X/").unwrap().to_owned();
                    add["path"] = format!("{spelling}/{name}").into();
                    add["tags"] = Value::Null;
                    files.push(name);
                }
                text += &format!("{action}\n");
            }
            std::fs::write(commit, text).unwrap();
        }
        let follower = scratch.session();
        follower.rows("SELECT * FROM t");
        Self { scratch, follower, spelling, files }
    }

    /// Runs a statement in a new session, and checks the ids that the table then has.
    #[track_caller]
    fn step(&self, sql: &str, ids: &str) {
        self.scratch.session().rows(sql);
        for session in [&self.scratch.session(), &self.follower] {
            let found = session.rows("SELECT id FROM t ORDER BY id").join(" ");
            assert_eq!(found, ids, "{sql}, with {}", self.spelling);
        }
        self.assert_spelling_is_kept();
    }

    /// Commits and manifests may name the two files only as the log first did.
    fn assert_spelling_is_kept(&self) {
        for path in self.scratch.files("lake/t", ".json") {
            for line in std::fs::read_to_string(path).unwrap().lines() {
                let json: Value = line.parse().unwrap();
                let unused = json["unused"].as_array().into_iter().flatten().map(|each| &each["add"]);
                let actions = [&json["add"], &json["remove"]].into_iter().chain(unused);
                for (folder, name) in actions.filter_map(|action| action["path"].as_str()?.rsplit_once('/')) {
                    if self.files.iter().any(|file| file == name) {
                        assert_eq!(folder, self.spelling);
                    }
                }
            }
        }
    }

    /// How many of the two files are still in storage.
    fn files_left(&self) -> usize {
        self.files.iter().map(|name| self.scratch.files("lake/t", name).len()).sum()
    }
}

/// Runs `test` on each spelling. Every other table gets checkpoints, the first at version 3.
fn with_each_spelling(has_vectors: bool, test: impl Fn(&Respelled)) {
    for (at, (folder, spelling)) in SPELLINGS.into_iter().enumerate() {
        let interval = if at % 2 == 0 { 3 } else { 100 };
        let properties = format!(
            "'delta.enableDeletionVectors' = '{has_vectors}', 'delta.enableChangeDataFeed' = 'true',
             'delta.checkpointInterval' = '{interval}'"
        );
        test(&Respelled::new(folder, spelling, &properties));
    }
}

#[test]
fn row_changes_and_restore_repeat_the_spelling() {
    for has_vectors in [false, true] {
        with_each_spelling(has_vectors, |table| {
            let merge =
                "MERGE INTO t USING (SELECT 2 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET id = 20";
            for (sql, ids) in [
                ("DELETE FROM t WHERE id = 1", "2 3 4"),
                ("UPDATE t SET id = 30 WHERE id = 3", "1 2 4 30"),
                (merge, "1 3 4 20"),
                ("OPTIMIZE t", "1 2 3 4"),
            ] {
                table.step(sql, ids);
                table.step("RESTORE t TO VERSION AS OF 2", "1 2 3 4");
            }
            let changes = "SELECT _change_type, sum(id) FROM table_changes('t', 3, 4) GROUP BY 1 ORDER BY 1";
            let expected = if has_vectors { ["delete 1", "insert 1"] } else { ["delete 6", "insert 6"] };
            assert_eq!(table.follower.rows(changes), expected);
        });
    }
}

#[test]
fn marks_and_kill_repeat_the_spelling() {
    with_each_spelling(false, |table| {
        table.step("MARK UNUSED t ALL", "");
        table.step("VACUUM t RETAIN 0 HOURS", "");
        table.step("MARK USED t ALL", "1 2 3 4");
        table.step("MARK UNUSED t ALL", "");
        table.step("KILL t ALL", "");
        assert_eq!(table.files_left(), 0);
        table.follower.fails("SELECT * FROM t VERSION AS OF 2", "can no longer be read");
    });
}

#[test]
fn vacuum_dates_a_file_by_its_tombstone_in_any_spelling() {
    with_each_spelling(false, |table| {
        for path in table.scratch.files("lake/t", ".parquet") {
            std::fs::File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        table.step("DELETE FROM t WHERE id = 1", "2 3 4");
        table.step("VACUUM t", "2 3 4");
        assert_eq!(table.files_left(), 2);
        table.step("VACUUM t RETAIN 0 HOURS", "2 3 4");
        assert_eq!(table.files_left(), 1);
        table.follower.fails("SELECT * FROM t VERSION AS OF 2", "Readable versions: 0, 3 to 4");
    });
}

#[test]
fn erase_repeats_the_spelling() {
    with_each_spelling(true, |table| {
        table.step("ERASE FROM t WHERE id = 9", "1 2 3 4");
        assert_eq!(table.follower.rows("SELECT count(*) FROM t VERSION AS OF 1"), ["3"]);
        table.step("ERASE FROM t WHERE id = 1", "2 3 4");
        assert_eq!(table.files_left(), 1);
        table.step("DELETE FROM t WHERE id = 4", "2 3");
    });
}

#[test]
fn a_file_that_is_listed_as_unused_but_was_never_removed_is_not_added_twice() {
    let table = Respelled::new("town=Tromsø", "town=Troms%C3%B8", "'delta.checkpointInterval' = '100'");
    table.step("MARK UNUSED t ALL", "");
    // The tombstones and the manifest now miss the spelling of the adds.
    for commit in &table.scratch.files("lake/t/_delta_log", ".json")[..3] {
        let text = std::fs::read_to_string(commit).unwrap();
        std::fs::write(commit, text.replace("%C3%B8", "ø")).unwrap();
    }
    table.scratch.session().rows("MARK USED t ALL");
    assert_eq!(table.scratch.session().rows("SELECT id FROM t ORDER BY id"), ["1", "2", "3", "4"]);
}
