//! lakesh's upkeep beside another tool's appends, vacuums, restores and copies.

use deltalake_core::operations::vacuum::VacuumMode;
use deltalake_core::operations::write::SchemaMode;
use deltalake_core::protocol::SaveMode;
use lakesh::arrow::array::RecordBatch;
use serde_json::json;

use super::Table;
use crate::delta_rs::{self, wait};
use crate::support::{Clock, Image, Sql};

const DAYS: &str = "CREATE TABLE t PARTITIONED BY DAY AS
    SELECT CAST(value * 43200000 AS TIMESTAMP) AS __time, value AS id FROM range(6)";
const HIDE: &str = "MARK UNUSED t INTERVAL '1970-01-01/P1D'";

impl Table {
    fn batches(&self, sql: &str) -> Vec<RecordBatch> {
        self.session().execute(sql).unwrap().map(Result::unwrap).collect()
    }

    fn ids(&self) -> String {
        self.agreed();
        self.rows("SELECT id FROM t ORDER BY id").join(" ")
    }

    fn unused(&self) -> Vec<String> {
        self.rows("SELECT unused_reason FROM sys.segments WHERE NOT is_used")
    }

    fn vacuum_by_delta_rs(&self, mode: VacuumMode) {
        let vacuum = delta_rs::open(&self.folder()).vacuum().with_mode(mode);
        wait(vacuum.with_retention_period(chrono::Duration::zero()).with_enforce_retention_duration(false))
            .unwrap();
    }

    fn restore_by_delta_rs(&self, version: u64) {
        wait(delta_rs::open(&self.folder()).restore().with_version_to_restore(version)).unwrap();
    }
}

#[test]
fn upkeep_fails_no_append_that_is_under_way() {
    let table = Table::made_by(&format!("{DAYS}; ALTER TABLE t SET TBLPROPERTIES ('retention.ms' = 1000)"));
    let rows = table.batches("SELECT TIMESTAMP '2999-01-01' AS __time, 9 AS id");
    for sql in [
        HIDE,
        "MARK USED t ALL",
        "REPLACE INTO t OVERWRITE WHERE __time < TIMESTAMP '1970-01-02' SELECT TIMESTAMP '1970-01-01', 7",
        "CLEAN t",
        "INSERT OVERWRITE t SELECT * FROM t",
        "KILL t ALL",
        "VACUUM t RETAIN 0 HOURS",
    ] {
        if sql.starts_with("VACUUM") {
            table.rows("DELETE FROM t");
        }
        let stale = delta_rs::open(&table.folder());
        table.csv(sql);
        assert_eq!(table.last("txn").len(), 1, "{sql}");
        assert!(table.last("metaData").is_empty() && table.last("protocol").is_empty(), "{sql}");
        // Unlike Spark, delta-rs takes an append to have read every row, so that any DELETE fails it.
        if table.last("remove").iter().any(|remove| remove["dataChange"] == true) {
            continue;
        }
        wait(stale.write(rows.clone())).unwrap_or_else(|cause| panic!("{sql}: {cause}"));
    }
    assert_eq!(table.ids(), "9");
}

#[test]
fn another_tools_table_gets_the_guard_with_its_first_unused_segment() {
    let table = Table::foreign(&[], json!([["id", "long"]]), &[], json!({}));
    table.csv("INSERT INTO t VALUES (1), (2); DELETE FROM t WHERE id = 1; VACUUM t RETAIN 0 HOURS");
    assert_eq!(table.newest("metaData")["configuration"], json!({}));
    table.rows("MARK UNUSED t ALL");
    assert_eq!(table.last("metaData")[0]["configuration"], json!({"lakesh.manifest": "_lakesh/format.json"}));
    assert_eq!(
        std::fs::read_to_string(table.folder().join("_lakesh/format.json")).unwrap(),
        r#"{"format":2}"#
    );

    // That takes the guard away, and makes the unused segment live.
    table.restore_by_delta_rs(3);
    assert_eq!(table.unused(), [""; 0]);
    table.csv("KILL t ALL; MARK USED t ALL; VACUUM t RETAIN 0 HOURS");
    assert_eq!(table.ids(), "2");
}

#[test]
fn a_segment_that_another_tool_restores_is_no_longer_unused() {
    let table = Table::made_by(&format!("{DAYS}; {HIDE}"));
    let session = table.session();
    assert_eq!(session.rows("SELECT count(*) FROM sys.segments WHERE NOT is_used"), ["1"]);
    table.restore_by_delta_rs(0);
    assert_eq!(session.cells("KILL t ALL").unwrap()[0][0], "0");
    table.csv("DELETE FROM t WHERE id = 0; MARK USED t ALL");
    assert_eq!(table.ids(), "1 2 3 4 5");
}

#[test]
fn no_vacuum_of_delta_rs_takes_an_unused_segment() {
    let vectors = "ALTER TABLE t SET TBLPROPERTIES ('delta.enableDeletionVectors' = true)";
    for past in [
        format!("DELETE FROM t WHERE id = 0; RESTORE t TO VERSION AS OF 0; {HIDE}"),
        format!("{vectors}; DELETE FROM t WHERE id = 0; RESTORE t TO VERSION AS OF 1; {HIDE}"),
        format!("{HIDE}; MARK USED t ALL; DELETE FROM t WHERE id = 0; RESTORE t TO VERSION AS OF 1"),
    ] {
        for mode in [VacuumMode::Lite, VacuumMode::Full] {
            let table = Table::made_by(&format!("{DAYS}; {past}"));
            table.vacuum_by_delta_rs(mode);
            table.rows("MARK USED t ALL");
            assert_eq!(table.ids(), "0 1 2 3 4 5", "{past}");
        }
    }
}

#[test]
fn a_copy_without_lakeshs_own_files_can_be_written_and_keeps_its_unused_segments() {
    for checkpoints in [1, 50] {
        let table = Table::made_by(&format!(
            "{DAYS}; ALTER TABLE t SET TBLPROPERTIES ('delta.checkpointInterval' = {checkpoints}); {HIDE}"
        ));
        std::fs::remove_dir_all(table.folder().join("_lakesh")).unwrap();
        assert!(table.warnings("INSERT INTO t VALUES ('1970-01-05', 9)").contains("made again from its log"));
        table.csv(
            "RESTORE t TO VERSION AS OF 2; ERASE FROM t WHERE id = 0 KEEP HISTORY; VACUUM t RETAIN 0 HOURS",
        );
        assert_eq!(table.unused(), ["replaced"]);
        table.rows("MARK USED t SEGMENTS (SELECT segment_id FROM sys.segments WHERE NOT is_used)");
        assert_eq!(table.ids(), "1 2 3 4 5");
    }
}

#[test]
fn a_clone_can_be_written() {
    for manifest in ["_lakesh/format.json", "_lakesh/manifests/of-format-1.json"] {
        let table = Table::foreign(&[], json!([["id", "long"]]), &[], json!({"lakesh.manifest": manifest}));
        table.csv("INSERT INTO t VALUES (1); INSERT OVERWRITE t VALUES (2)");
        assert_eq!(table.ids(), "2");
        assert_eq!(table.unused(), ["replaced"]);
    }
}

#[test]
fn a_file_that_no_longer_fits_the_table_is_not_marked_used() {
    for (rows, partitions, words) in [
        ("SELECT 'x' AS id", vec![], "its id is BIGINT, and the table's is now STRING"),
        ("SELECT 1 AS other", vec![], "none of the columns"),
        ("SELECT 1 AS id, 'p' AS p", vec!["p"], "other partition columns"),
    ] {
        let table = Table::made_by("CREATE TABLE t AS SELECT 1 AS id; MARK UNUSED t ALL");
        let write =
            delta_rs::open(&table.folder()).write(table.batches(rows)).with_partition_columns(partitions);
        wait(write.with_save_mode(SaveMode::Overwrite).with_schema_mode(SchemaMode::Overwrite)).unwrap();
        table.fails("MARK USED t ALL", words);
    }
}

#[test]
fn the_change_feed_shows_only_what_an_overwrite_changed() {
    let table = Table::made_by(&format!(
        "{DAYS}; ALTER TABLE t SET TBLPROPERTIES ('delta.enableChangeDataFeed' = true);
         REPLACE INTO t OVERWRITE WHERE __time >= TIMESTAMP '1970-01-01 12:00' AND __time < TIMESTAMP '1970-01-03'
         SELECT TIMESTAMP '1970-01-02', 9"
    ));
    let changes = table.rows("SELECT _change_type, id FROM table_changes('t', 2) ORDER BY id");
    assert_eq!(changes, ["delete 1", "delete 2", "delete 3", "insert 9"]);
    assert_eq!(delta_rs::try_changes(&table.folder(), 2).unwrap().len(), 4);
}

#[test]
fn a_tombstone_of_a_file_that_is_not_in_the_table_has_no_size() {
    let table = Table::made_by(&format!("{DAYS}; {HIDE}; CREATE OR REPLACE TABLE t AS SELECT 1 AS id"));
    let removes = table.last("remove");
    assert_eq!(removes.len(), 3);
    assert!(removes.iter().all(|remove| remove["dataChange"] == remove["size"].is_number()));
    table.rows("ERASE FROM t WHERE id = 0 KEEP HISTORY");
    assert_eq!(table.rows("SELECT min(id) FROM t VERSION AS OF 0"), ["1"]);
}

#[test]
fn a_retention_is_read_whole_or_refused() {
    let with = |retention: &str| {
        let properties = json!({"delta.deletedFileRetentionDuration": retention, "delta.checkpointInterval": "2",
                                "delta.setTransactionRetentionDuration": retention});
        let table = Table::foreign(&[], json!([["id", "long"]]), &[], properties);
        table.write("a.csv", "id\n1\n");
        table
    };
    let table = with("INTERVAL 4 weeks  2 days");
    let clock = Clock::at("2030-01-01T00:00:00Z");
    let session = table.session_on(&clock);
    session.rows("INSERT INTO t VALUES (1)");
    session.rows("DELETE FROM t");
    assert!(session.take_warnings()[0].contains("Set it to 'interval 30 days'"));
    for (days, deleted) in [(29, "0"), (2, "1")] {
        clock.pass(days * 86_400_000);
        assert_eq!(session.cells("VACUUM t").unwrap()[0][0], deleted);
    }
    table.rows("ALTER TABLE t SET TBLPROPERTIES ('delta.deletedFileRetentionDuration' = '1 day 12 hours')");
    assert_eq!(
        table.newest("metaData")["configuration"]["delta.deletedFileRetentionDuration"],
        "interval 36 hours"
    );

    let table = with("interval 1 month");
    let before = Image::of_folder(&table.folder());
    table.fails(
        "VACUUM t",
        "delta.deletedFileRetentionDuration is 'interval 1 month', which is not a duration",
    );
    table.fails("LOAD '$SCRATCH/a.csv' INTO t LABEL 'a'", "delta.setTransactionRetentionDuration is");
    assert!(Image::of_folder(&table.folder()) == before);
}
