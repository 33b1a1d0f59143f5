//! `KEEP HISTORY` on logs that other tools wrote.

use serde_json::json;

use super::history::assert_redacts;
use super::{NAME, table, traces};
use crate::delta_rs::{self, wait};
use crate::support::{Scratch, Sql};

const ERASE: &str = "ERASE FROM t WHERE who = 'Zebulon' KEEP HISTORY";

fn commit_path(version: u64) -> String {
    format!("lake/t/_delta_log/{version:020}.json")
}

#[test]
fn a_table_that_delta_rs_has_changed_and_checkpointed() {
    for layout in ["", "PARTITIONED BY (who)"] {
        let (scratch, session) =
            table(&format!("{layout} TBLPROPERTIES ('delta.enableChangeDataFeed' = 'true')"), &[]);
        let path = scratch.path("lake/t");
        let rows = session.execute("SELECT CAST(id + 20 AS INT) AS id, __time, who FROM t").unwrap();
        wait(delta_rs::open(&path).write(rows.map(Result::unwrap).collect::<Vec<_>>())).unwrap();
        wait(delta_rs::open(&path).delete().with_predicate("who = 'Zebulon' AND id > 22")).unwrap();
        wait(deltalake_core::checkpoints::create_checkpoint(&delta_rs::open(&path), None)).unwrap();
        wait(delta_rs::open(&path).update().with_predicate("id < 3").with_update("id", "id + 100")).unwrap();
        wait(delta_rs::open(&path).optimize()).unwrap();
        assert_redacts(&scratch, &session, ERASE, |line| line.contains(NAME));
    }
}

#[test]
fn checksums_and_compacted_commits_go_and_unknown_fields_stay() {
    let (scratch, session) = table("", &["DELETE FROM t WHERE id = 0"]);
    let domain = json!({"domainMetadata": {"domain": "mine", "configuration": "{}", "removed": false}});
    let protocol = json!({"protocol": {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["domainMetadata"]}});
    let info = json!({"commitInfo": {"operation": "DELETE", "clusterId": "c-1", "userMetadata": "for Zebulon",
        "job": {"tickets": ["Zebulon's"]},
        "operationParameters": {"predicate": "[\"(who#1 = Zebulon)\"]"}}});
    scratch.write(&commit_path(3), format!("{info}\n{protocol}\n{domain}\n"));
    scratch.write("lake/t/_delta_log/00000000000000000002.crc", json!({"allFiles": [NAME]}).to_string());
    scratch.write("lake/t/_delta_log/.00000000000000000001.json.crc", "of the old bytes");
    let compacted = std::fs::read(scratch.path(&commit_path(1))).unwrap();
    scratch.write("lake/t/_delta_log/00000000000000000001.00000000000000000001.compacted.json", compacted);

    assert_redacts(&scratch, &session, ERASE, |line| line.contains(NAME));
    assert_eq!(scratch.files("lake/t/_delta_log", ".crc"), [""; 0].map(std::path::PathBuf::from));
    let copy = std::fs::read_to_string(scratch.path(&commit_path(3))).unwrap();
    assert!(copy.contains("c-1") && copy.contains(&domain.to_string()), "{copy}");
    let checkpoint = "read_parquet('lake/t/_delta_log/00000000000000000004.checkpoint.parquet')";
    assert_eq!(scratch.csv(&format!("SELECT count(domainMetadata) FROM {checkpoint}")), "1\n");
}

#[test]
fn a_match_in_another_tables_file_is_refused_also_in_a_dry_run() {
    let (source, _) = table("", &[]);
    let scratch = Scratch::new();
    let log = [0, 1].map(|version| std::fs::read_to_string(source.path(&commit_path(version))).unwrap());
    let folder = source.path("lake/t").display().to_string();
    scratch.write(&commit_path(0), &log[0]);
    scratch.write(&commit_path(1), log[1].replace("\"path\":\"", &format!("\"path\":\"file://{folder}/")));
    let before = (source.image(), scratch.image());
    for clause in ["", "DRY RUN", "KEEP HISTORY", "KEEP HISTORY DRY RUN"] {
        scratch
            .session()
            .fails(&format!("ERASE FROM t WHERE who = 'Zebulon' {clause}"), "which is outside t");
    }
    assert!((source.image(), scratch.image()) == before);
}

#[test]
fn the_empty_folder_of_a_partition_that_delta_rs_vacuumed_goes() {
    for erase in [ERASE, "ERASE FROM t WHERE who IN ('Zebulon', 'Bob')"] {
        let (scratch, session) = table("PARTITIONED BY (who)", &["DELETE FROM t WHERE id % 4 = 0"]);
        let vacuum = delta_rs::open(&scratch.path("lake/t")).vacuum().with_enforce_retention_duration(false);
        wait(vacuum.with_retention_period(chrono::Duration::zero())).unwrap();
        assert!(scratch.path("lake/t/who=Zebulon").exists());
        session.rows(erase);
        assert_eq!(traces(&scratch), [""; 0]);
    }
}

#[test]
fn a_checkpoint_does_not_outlive_its_sidecar() {
    let (scratch, session) =
        table("", &["DELETE FROM t WHERE who = 'Zebulon'", "ERASE FROM t WHERE id % 4 = 0 KEEP HISTORY"]);
    let features = ["v2Checkpoint"];
    let protocol = json!({"protocol":
        {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}});
    wait(deltalake_core::checkpoints::create_checkpoint(&delta_rs::open(&scratch.path("lake/t")), None))
        .unwrap();
    scratch.write(&commit_path(5), format!("{protocol}\n"));

    // The files of version 5 are those of version 4, whose checkpoint can therefore serve as a sidecar.
    let log = scratch.path("lake/t/_delta_log");
    let sidecar = std::fs::read(log.join(format!("{:020}.checkpoint.parquet", 4))).unwrap();
    let metadata = delta_rs::open(&scratch.path("lake/t")).snapshot().unwrap().metadata().clone();
    let actions = [
        json!({"checkpointMetadata": {"version": 5}}),
        json!({"sidecar": {"path": "a.parquet", "sizeInBytes": sidecar.len(), "modificationTime": 0}}),
        json!({"metaData": metadata}),
        protocol,
    ];
    scratch.write("lake/t/_delta_log/_sidecars/a.parquet", sidecar);
    let checkpoint =
        format!("lake/t/_delta_log/{:020}.checkpoint.80a083e8-7026-4e79-81be-64bd76c43a11.json", 5);
    scratch.write(&checkpoint, actions.map(|action| format!("{action}\n")).concat());

    session.rows("INSERT INTO t VALUES (20, '2020-01-04', 'Zebulon')");
    assert_eq!(session.rows("SELECT count(*) FROM t VERSION AS OF 5"), ["9"]);
    assert_redacts(&scratch, &session, ERASE, |line| line.contains(NAME));
    assert!(!log.join("_sidecars").exists());
}
