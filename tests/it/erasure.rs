//! `ERASE`, judged by decoding every file under the lake with code of the tests' own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use lakesh::Session;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::delta_rs;
use crate::support::{Scratch, Sql};

/// It sorts last, so that it is a maximum in the statistics.
const NAME: &str = "Zebulon";
const ERASE: &str = "ERASE FROM t WHERE who = 'Zebulon'";
const TYPO: &str = "ERASE FROM t WHERE who = 'Zebulun'";
const VECTORS_AND_FEED: &str = "TBLPROPERTIES ('delta.enableDeletionVectors' = 'true', 'delta.enableChangeDataFeed' = 'true', 'delta.checkpointInterval' = '2')";

/// Every file and folder.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let children = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    children
        .flat_map(|path| [if path.is_dir() { entries(&path) } else { Vec::new() }, vec![path]].concat())
        .collect()
}

fn files(scratch: &Scratch) -> BTreeMap<PathBuf, Vec<u8>> {
    let files = entries(&scratch.path("lake")).into_iter().filter(|path| path.is_file());
    files.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

/// A file's bytes, its values if it is Parquet, and the content of each zstd frame in it.
fn decodings(bytes: Bytes) -> Vec<Vec<u8>> {
    let mut found = vec![bytes.to_vec()];
    if bytes.starts_with(b"PAR1") {
        let reader = ParquetRecordBatchReaderBuilder::try_new(bytes.clone()).unwrap().build().unwrap();
        found.push(delta_rs::lines(&reader.map(Result::unwrap).collect::<Vec<_>>()).concat().into());
    }
    for start in memchr::memmem::find_iter(&bytes, &[0x28, 0xb5, 0x2f, 0xfd]) {
        let mut content = Vec::new();
        let mut frame = zstd::Decoder::new(&bytes[start..]).unwrap().single_frame();
        found.extend(std::io::copy(&mut frame, &mut content).ok().map(|_| content));
    }
    found
}

/// The paths under the lake that hold the name, or whose files do.
fn traces(scratch: &Scratch) -> Vec<String> {
    let holds = |bytes: &[u8]| memchr::memmem::find(bytes, NAME.as_bytes()).is_some();
    let is_trace = |path: &PathBuf| {
        holds(path.as_os_str().as_encoded_bytes())
            || (path.is_file()
                && decodings(std::fs::read(path).unwrap().into()).iter().any(|bytes| holds(bytes)))
    };
    entries(&scratch.path("lake"))
        .into_iter()
        .filter(is_trace)
        .map(|path| path.display().to_string())
        .collect()
}

/// Three days, each with a row of the name and three others. The ids are 0 to 11, and the name has 0, 4 and 8.
fn table(clauses: &str, then: &[&str]) -> (Scratch, Session) {
    let scratch = Scratch::new();
    let session = scratch.session();
    session.rows(&format!("CREATE TABLE t (id INT, __time TIMESTAMP, who STRING) {clauses}"));
    let people = [NAME, "Ann", "Bob", "Ann"];
    let rows = (0..12).map(|id| format!("({id}, '2020-01-0{}', '{}')", id / 4 + 1, people[id % 4]));
    session.rows(&format!("INSERT INTO t VALUES {}", rows.collect::<Vec<_>>().join(", ")));
    then.iter().for_each(|sql| drop(session.rows(sql)));
    (scratch, session)
}

/// Runs `erase`, and checks that it counts `count` rows, leaves no trace, and leaves the rows `ids`.
#[track_caller]
fn assert_erases(scratch: &Scratch, session: &Session, erase: &str, count: u32, ids: &str) {
    assert!(!traces(scratch).is_empty(), "there is nothing to erase");
    assert_eq!(session.cells(erase).unwrap()[0][0], count.to_string());
    assert_eq!(traces(scratch), [""; 0]);
    assert_eq!(session.rows("SELECT id FROM t ORDER BY id").join(" "), ids);
    assert_eq!(
        delta_rs::scan(&scratch.path("lake/t"), None),
        delta_rs::ours(&scratch.session(), "SELECT * FROM t")
    );
}

#[test]
fn the_search_sees_the_name_in_each_kind_of_file() {
    let (scratch, _) = table(VECTORS_AND_FEED, &["DELETE FROM t WHERE id = 0"]);
    let traces = traces(&scratch);
    for kind in ["_change_data", "_lakesh/index", ".checkpoint.parquet", "1.json"] {
        assert!(traces.iter().any(|path| path.contains(kind)), "no {kind} in {traces:#?}");
    }
}

#[test]
fn unused_segments_lose_the_rows_and_keep_the_others() {
    let (scratch, session) = table(
        "PARTITIONED BY DAY",
        &[
            "MARK UNUSED t INTERVAL '2020-01-01/P1D'",
            "REPLACE INTO t OVERWRITE WHERE __time >= '2020-01-03' SELECT 20, TIMESTAMP '2020-01-03', 'Cy'",
        ],
    );
    assert_erases(&scratch, &session, ERASE, 3, "5 6 7 20");
    let unused = "SELECT unused_reason, num_rows FROM sys.segments WHERE NOT is_used ORDER BY 1";
    assert_eq!(session.rows(unused), ["marked 3", "replaced 3"]);
    session.rows("MARK USED t ALL");
    assert_eq!(session.rows("SELECT id FROM t ORDER BY id").join(" "), "1 2 3 5 6 7 20");
}

#[test]
fn hidden_rows_the_change_feed_and_recorded_predicates_go() {
    let (scratch, session) = table(
        &format!("PARTITIONED BY DAY {VECTORS_AND_FEED}"),
        &[
            "UPDATE t SET id = 40 WHERE id = 4",
            "DELETE FROM t WHERE who = 'Zebulon'",
            "DELETE FROM t WHERE id = 1",
        ],
    );
    assert_erases(&scratch, &session, ERASE, 0, "2 3 5 6 7 9 10 11");
}

#[test]
fn rows_that_only_an_old_version_holds_go() {
    let (scratch, session) = table("", &["DELETE FROM t WHERE id % 4 = 0"]);
    assert_erases(&scratch, &session, ERASE, 0, "1 2 3 5 6 7 9 10 11");
}

#[test]
fn a_name_that_only_the_log_holds_goes() {
    let (scratch, session) = table("", &["DELETE FROM t WHERE id % 4 = 0", "VACUUM t RETAIN 0 HOURS"]);
    assert_erases(&scratch, &session, ERASE, 0, "1 2 3 5 6 7 9 10 11");
}

#[test]
fn a_partition_value_goes_from_paths_and_tombstones() {
    let (scratch, session) = table(
        &format!("PARTITIONED BY (who) {VECTORS_AND_FEED}"),
        &[
            "UPDATE t SET id = 40 WHERE id = 4",
            "MARK UNUSED t ALL",
            "INSERT INTO t VALUES (20, NULL, 'Zebulon'), (21, NULL, 'Cy')",
        ],
    );
    assert_erases(&scratch, &session, ERASE, 4, "21");
    assert_eq!(session.rows("SELECT sum(num_rows) FROM sys.segments WHERE NOT is_used"), ["9"]);
}

#[test]
fn a_folder_named_for_a_partition_that_was_vacuumed_goes() {
    let (scratch, session) =
        table("PARTITIONED BY (who)", &["DELETE FROM t WHERE id % 4 = 0", "VACUUM t RETAIN 0 HOURS"]);
    assert_erases(&scratch, &session, ERASE, 0, "1 2 3 5 6 7 9 10 11");
}

#[test]
fn rows_from_before_a_column_was_renamed_go() {
    let (scratch, session) =
        table("", &["DELETE FROM t WHERE id % 4 = 0", "ALTER TABLE t RENAME COLUMN who TO person"]);
    assert_erases(&scratch, &session, &ERASE.replace("who", "person"), 0, "1 2 3 5 6 7 9 10 11");
}

#[test]
fn a_subquery_on_the_table_itself_is_run_once() {
    let (scratch, session) = table("PARTITIONED BY DAY", &[]);
    let erase = "ERASE FROM t WHERE who = (SELECT max(who) FROM t)";
    assert_erases(&scratch, &session, erase, 3, "1 2 3 5 6 7 9 10 11");
}

#[test]
fn a_typo_or_a_dry_run_changes_no_file() {
    for layout in ["PARTITIONED BY DAY", "PARTITIONED BY (who)"] {
        let past =
            ["UPDATE t SET id = 50 WHERE id = 5", "MARK UNUSED t ALL", "MARK USED t ALL", "OPTIMIZE t"];
        let (scratch, session) = table(&format!("{layout} {VECTORS_AND_FEED}"), &past);
        let assert_unchanged = |sql: &str, count: &str| {
            let before = files(&scratch);
            assert_eq!(session.cells(sql).unwrap()[0][0], count);
            assert!(files(&scratch) == before, "{sql} changed the table {layout}");
        };
        assert_unchanged(TYPO, "0");
        assert_unchanged(&format!("{ERASE} DRY RUN"), "3");

        session.rows("MARK UNUSED t ALL");
        session.rows(ERASE);
        assert_unchanged(TYPO, "0");
        session.rows("MARK USED t ALL");
        session.rows("DELETE FROM t WHERE id = 1");
        assert_unchanged(TYPO, "0");
        assert_unchanged(ERASE, "0");
    }
}

#[test]
fn an_erasure_that_was_cut_short_is_finished_by_another() {
    let kinds: [fn(&str) -> bool; 4] = [
        |_| true,
        |path| path.contains("_delta_log") || path.contains("manifests"),
        |path| path.contains("_delta_log"),
        |path| path.contains("_lakesh/index"),
    ];
    for is_put_back in kinds {
        let (scratch, session) = table(
            &format!("PARTITIONED BY DAY {VECTORS_AND_FEED}"),
            &["UPDATE t SET id = 40 WHERE id = 4", "MARK UNUSED t INTERVAL '2020-01-01/P1D'"],
        );
        let before = files(&scratch);
        session.rows(ERASE);
        for (path, bytes) in
            before.iter().filter(|(path, _)| !path.exists() && is_put_back(path.to_str().unwrap()))
        {
            scratch.write(path.to_str().unwrap(), bytes);
        }
        let session = scratch.session();
        assert_eq!(session.rows("SELECT count(*) FROM t"), ["6"]);
        assert_erases(&scratch, &session, ERASE, 0, "5 6 7 9 10 11");
    }
}
