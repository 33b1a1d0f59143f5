//! Plain `ERASE`, which gives up the history of a table that held a match.

use lakesh::Session;

use super::{ERASE, TYPO, VECTORS_AND_FEED, table, traces};
use crate::delta_rs;
use crate::support::{Image, Scratch, Sql};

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
            let files = || Image::of_folder(&scratch.path("lake/t"));
            let before = files();
            assert_eq!(session.cells(sql).unwrap()[0][0], count);
            assert!(files() == before, "{sql} changed the table {layout}");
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
        let before = scratch.image();
        session.rows(ERASE);
        let after = scratch.image();
        for (path, bytes) in
            before.0.iter().filter(|(path, _)| !after.0.contains_key(*path) && is_put_back(path))
        {
            scratch.write(&format!("lake/{path}"), bytes);
        }
        let session = scratch.session();
        assert_eq!(session.rows("SELECT count(*) FROM t"), ["6"]);
        assert_erases(&scratch, &session, ERASE, 0, "5 6 7 9 10 11");
    }
}

#[test]
fn a_rejected_row_goes_however_the_condition_is_written() {
    for (condition, spelling) in [
        ("upper(reverse(who)) = 'NOLUBEZ'", "Zebulon"),
        ("who IN (SELECT 'Zebu' || 'lon')", "Zebulon"),
        ("who = 'é'", "\\u00e9 Zebulon"),
        ("who = 'Y+'", "Y\\u002B Zebulon"),
    ] {
        let scratch = Scratch::new();
        scratch.write("a.json", format!(r#"{{"id": "x", "who": "{spelling}"}}"#));
        scratch.csv("CREATE TABLE t (id INT, who STRING); LOAD 'a.json' INTO t WITH (max_filter_ratio = 1)");
        assert!(!traces(&scratch).is_empty());
        scratch.csv(&format!("ERASE FROM delta.`lake/t` WHERE {condition}"));
        assert_eq!(traces(&scratch), [""; 0], "{condition}");
    }
}

#[test]
fn all_tables_reaches_the_rejects_of_a_load_that_made_no_table() {
    let (scratch, session) = table("", &[]);
    scratch.write("a.csv", "id,name\n1,Ann\n2,Zebulon,too many\n");
    scratch.run(&["-e", "LOAD 'a.csv' INTO never"]).failure("Zebulon");
    session.rows("ERASE FROM ALL TABLES WHERE who = 'Zebulon'");
    assert_eq!(traces(&scratch), [""; 0]);
}
