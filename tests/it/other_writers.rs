//! Row changes beside other writers: delta-rs and other processes.

use std::process::Stdio;

use deltalake_core::operations::vacuum::VacuumMode;

use crate::delta_rs::{self, wait};
use crate::support::{Run, Scratch, Sql};

#[test]
fn lakesh_goes_on_after_delta_rs_appends_deletes_compacts_and_vacuums() {
    let scratch = Scratch::new();
    let (session, path) = (scratch.session(), scratch.path("lake/t"));
    let assert_ids = |ids: &str| {
        assert_eq!(session.rows("SELECT id FROM t ORDER BY id").join(" "), ids);
        assert_eq!(delta_rs::scan(&path, None), delta_rs::ours(&session, "SELECT * FROM t"));
    };
    session.rows("CREATE TABLE t (id INT, __time TIMESTAMP, who STRING) PARTITIONED BY DAY");
    session.rows("INSERT INTO t VALUES (1, '2020-01-01', 'a'), (2, '2020-01-02', 'b'), (3, '2020-01-02', 'c'), (4, '2020-01-03', 'd')");
    session.rows("MARK UNUSED t INTERVAL '2020-01-01/P1D'");

    let rows = session.execute("SELECT CAST(id + 10 AS INT) AS id, __time, who FROM t").unwrap();
    wait(delta_rs::open(&path).write(rows.map(Result::unwrap).collect::<Vec<_>>())).unwrap();
    assert_ids("2 3 4 12 13 14");
    session.rows("UPDATE t SET id = 22 WHERE id = 12");
    assert_ids("2 3 4 13 14 22");

    wait(delta_rs::open(&path).delete().with_predicate("id = 3")).unwrap();
    assert_ids("2 4 13 14 22");
    wait(delta_rs::open(&path).optimize()).unwrap();
    let vacuum = delta_rs::open(&path).vacuum().with_mode(VacuumMode::Full);
    wait(vacuum.with_retention_period(chrono::Duration::zero()).with_enforce_retention_duration(false))
        .unwrap();
    assert_ids("2 4 13 14 22");
    assert!(session.cells("SELECT count(*) FROM t VERSION AS OF 3").is_err());

    session.rows("MARK USED t ALL");
    assert_ids("1 2 4 13 14 22");
    // delta-rs put two days in one file.
    session.rows("OPTIMIZE t");
    session.rows("MARK UNUSED t INTERVAL '2020-01-03/P1D'");
    assert_ids("1 2 13 22");
    session.rows("ERASE FROM t WHERE who = 'b'");
    assert_ids("1 13");
}

#[test]
fn racing_updates_lose_none() {
    for vectors in [false, true] {
        let scratch = Scratch::new();
        scratch.csv(&format!(
            "CREATE TABLE t (id INT, n INT) TBLPROPERTIES ('delta.enableDeletionVectors' = '{vectors}');
             INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)"
        ));
        let statements = [
            "UPDATE t SET n = n + 1 WHERE id = 1;",
            "UPDATE t SET n = n + 1 WHERE id < 3;",
            "MERGE INTO t USING (VALUES (1), (4)) s(id) ON t.id = s.id
             WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (id, 1);",
        ];
        let start = |sql: &str| {
            scratch
                .command()
                .args(["-e", &sql.repeat(4)])
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()
        };
        for racer in statements.map(start) {
            Run::from(racer.unwrap().wait_with_output().unwrap()).success();
        }
        assert_eq!(scratch.session().rows("SELECT id, n FROM t ORDER BY id"), ["1 12", "2 4", "3 0", "4 4"]);
    }
}

#[test]
fn a_merge_into_a_table_larger_than_the_memory_limit_finishes() {
    let scratch = Scratch::new();
    // 100,000 rows of over 1,000 bytes.
    scratch.csv(
        "CREATE TABLE t AS SELECT value AS id, 0 AS n, repeat('x', 1000) || value AS pad FROM range(100000)",
    );
    let merge = "MERGE INTO t USING (SELECT value * 2 AS id FROM range(50010)) s ON t.id = s.id
                 WHEN MATCHED THEN UPDATE SET n = 1 WHEN NOT MATCHED THEN INSERT (id, n) VALUES (id, 2)";
    scratch.run(&["--memory-limit", "32MB", "-e", merge]).success();
    assert_eq!(
        scratch.session().rows("SELECT n, count(*), count(pad) FROM t GROUP BY n ORDER BY n"),
        ["0 50000 50000", "1 50000 50000", "2 10 0"]
    );
}

#[test]
fn a_merge_from_a_source_larger_than_the_memory_limit_finishes() {
    let scratch = Scratch::new();
    scratch.csv("CREATE TABLE t AS SELECT value AS id, 'old' AS pad FROM range(1000)");
    let merge =
        "MERGE INTO t USING (SELECT value AS id, repeat('x', 1000) || value AS pad FROM range(500, 100000)) s
                 ON t.id = s.id WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *
                 WHEN NOT MATCHED BY SOURCE AND id < 100 THEN DELETE";
    let twice = "MERGE INTO t USING (SELECT value % 99999 AS id, repeat('x', 1000) || value AS pad FROM range(100000)) s
                 ON t.id = s.id WHEN MATCHED THEN UPDATE SET *";
    scratch.run(&["--memory-limit", "64MB", "-e", twice]).failure("with id = 0;");
    scratch.run(&["--memory-limit", "64MB", "-e", merge]).success();
    assert_eq!(
        scratch.session().rows("SELECT count(*), count(*) FILTER (WHERE pad = 'old') FROM t"),
        ["99900 400"]
    );
}

#[test]
fn a_merge_from_many_narrow_rows_stays_within_the_memory_limit() {
    let scratch = Scratch::new();
    scratch.csv("CREATE TABLE t AS SELECT CAST(value * 1000 AS INT) AS id FROM range(1000)");
    let merge = "MERGE INTO t USING (SELECT CAST(value AS INT) AS id FROM range(600000)) s ON t.id = s.id
                 WHEN MATCHED THEN DELETE";
    scratch.run(&["--memory-limit", "32MB", "-e", merge]).success();
    assert_eq!(scratch.session().rows("SELECT count(*), min(id) FROM t"), ["400 600000"]);
}
