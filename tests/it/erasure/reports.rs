//! What an erasure tells of the tables and files that it passes over, or takes without a match.

use super::{TYPO, table};
use crate::support::{Scratch, Sql};

#[test]
fn a_struct_that_never_had_the_field_is_skipped_and_one_that_lost_it_is_refused() {
    let scratch = Scratch::new();
    let session = scratch.session();
    session.rows("CREATE TABLE t AS SELECT {who: 'Zebulon', n: 1} AS u");
    session.rows("CREATE TABLE other AS SELECT {n: 1} AS u");
    let rows = session.cells("ERASE FROM ALL TABLES WHERE u.who = 'Zebulon' DRY RUN").unwrap();
    assert_eq!([&rows[0][..2], &rows[1][..2]], [["other", "skipped"], ["t", "erased"]]);
    session.rows("ALTER TABLE t DROP COLUMN u.who");
    session.fails("ERASE FROM t WHERE u.who = 'Zebulon'", "version 0 of t: the field who was dropped");
}

#[test]
fn a_table_whose_location_is_away_fails_until_it_is_dropped() {
    let (scratch, session) = table("", &[]);
    session.rows(&scratch.expand("CREATE TABLE far LOCATION '$SCRATCH/far' AS SELECT * FROM t"));
    std::fs::rename(scratch.path("far"), scratch.path("away")).unwrap();
    let erase = "ERASE FROM ALL TABLES WHERE who = 'Zebulon'";
    session.fails(erase, "holds no table");
    assert_eq!(
        session.rows("SELECT datasource, status FROM sys.erasures ORDER BY 1"),
        ["far failed", "t erased"]
    );
    session.rows("DROP TABLE far");
    assert_eq!(session.rows(erase).len(), 1);
}

#[test]
fn a_dry_run_with_no_match_tells_what_would_still_go() {
    let (scratch, session) = table("", &["DELETE FROM t WHERE id = 1", "VACUUM t RETAIN 0 HOURS"]);
    scratch.write("a.csv", "id,who\nx,Zebulun\ny,Di\n30,Cy\n");
    session.rows(&scratch.expand("LOAD '$SCRATCH/a.csv' INTO t WITH (max_filter_ratio = 1)"));
    scratch.write("lake/t/stray.parquet", "");
    for (clause, are) in [("DRY RUN", "would be"), ("", "are")] {
        session.take_warnings();
        session.rows(&format!("{TYPO} {clause}"));
        let warnings = session.take_warnings().concat();
        for loss in ["removed: 1", "deleted: stray.parquet", "cleared from its log"] {
            assert!(warnings.contains(&format!("{are} {loss}")), "{warnings}");
        }
    }
}
