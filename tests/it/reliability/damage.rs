//! Damaged files: what a query says of them, and what `CHECK TABLE` does.

use std::fs;
use std::io::Write;

use crate::support::{Scratch, Sql};

/// A table `t` of two daily segments, each with 50 rows, 10 of them tagged `x0`.
fn two_days() -> Scratch {
    let scratch = Scratch::new();
    scratch.csv(
        "INSERT INTO t SELECT CAST(value % 2 * 86400000 AS TIMESTAMP) AS __time, 'x' || (value % 5) AS tag, value
         FROM range(100) PARTITIONED BY DAY",
    );
    scratch
}

/// 0 + 5 + … + 95.
const TAGGED: (&str, &str) = ("SELECT count(*), sum(value) FROM t WHERE tag = 'x0'", "20,950\n");

#[test]
fn a_missing_or_damaged_index_gives_a_warning_and_the_same_rows() {
    let scratch = two_days();
    let indexes = scratch.files("lake/t", ".idx");
    let (own, other) = (fs::read(&indexes[0]).unwrap(), fs::read(&indexes[1]).unwrap());
    let query = || scratch.run(&["--format", "csv", "-e", TAGGED.0]);
    assert_eq!(query().stderr, "");

    let inverted = own.iter().map(|byte| !byte).collect();
    for content in [Some(Vec::new()), Some(own[..own.len() / 2].to_vec()), Some(inverted), Some(other), None]
    {
        match content {
            Some(content) => fs::write(&indexes[0], content).unwrap(),
            None => fs::remove_file(&indexes[0]).unwrap(),
        }
        let run = query();
        assert!(run.stderr.starts_with("Warning: ") && run.stderr.contains("index"), "{run:?}");
        assert_eq!(run.success(), TAGGED.1);
    }
}

#[test]
fn no_single_damaged_byte_of_an_index_changes_the_rows() {
    let scratch = two_days();
    let index = scratch.files("lake/t", ".idx").remove(0);
    let intact = fs::read(&index).unwrap();
    for at in (0..intact.len()).step_by(intact.len() / 40) {
        let mut damaged = intact.clone();
        damaged[at] ^= 0x55;
        fs::write(&index, damaged).unwrap();
        assert_eq!(scratch.session().rows(TAGGED.0), ["20 950"], "byte {at}");
    }
}

#[test]
fn a_missing_data_file_is_an_error_and_not_fewer_rows() {
    let scratch = two_days();
    fs::remove_file(&scratch.files("lake/t", ".parquet")[0]).unwrap();
    assert_eq!(scratch.run(&["-e", TAGGED.0]).failure(".parquet"), "");
}

#[test]
fn an_unused_segment_can_be_read_by_its_id() {
    let scratch = two_days();
    scratch.csv("MARK UNUSED t INTERVAL '1970-01-01/P1D'");
    let id = scratch.csv("SELECT segment_id FROM sys.segments WHERE NOT is_used");
    assert_eq!(scratch.csv(&format!("SELECT count(*), max(value) FROM segment('{}')", id.trim())), "50,98\n");
}

#[test]
fn a_cut_archive_loads_nothing() {
    let scratch = Scratch::new();
    let mut archive = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    (0..2000).for_each(|n| writeln!(archive, "{{\"n\": {n}}}").unwrap());
    let archive = archive.finish().unwrap();
    // The second cut loses only the checksum, and no row.
    for length in [archive.len() / 2, archive.len() - 4] {
        scratch.write("cut.json.gz", &archive[..length]);
        scratch.run(&["-e", "CREATE TABLE t AS SELECT * FROM 'cut.json.gz'"]).failure("cut.json.gz");
    }
    assert_eq!(scratch.csv("SHOW TABLES"), "");
}

#[test]
fn a_malformed_spec_changes_nothing() {
    let scratch = two_days();
    for (spec, cause) in [
        (r#"{"type": "kill", "#, "spec.json"),
        (r#"{"type": "nonesuch"}"#, "nonesuch"),
        (r#"{"type": "kill", "dataSource": "t"}"#, "interval"),
        (r#"{"type": "kill", "dataSource": "t", "interval": "2020/2019"}"#, "2020"),
        (r#"{"type": "index_parallel", "spec": {}}"#, "dataSchema"),
    ] {
        scratch.write("spec.json", spec);
        scratch.run(&["-e", "SUBMIT TASK 'spec.json'"]).failure(cause);
    }
    assert_eq!(scratch.files("lake/t/_delta_log", ".json").len(), 1);
}

#[test]
fn check_names_each_damaged_file_and_so_does_a_query() {
    let scratch = two_days();
    scratch.csv(
        "ALTER TABLE t SET TBLPROPERTIES ('delta.enableDeletionVectors' = true);
         MARK UNUSED t INTERVAL '1970-01-01/P1D'; DELETE FROM t WHERE value = 1",
    );
    assert!(scratch.csv("CHECK TABLE t").starts_with("ok,table,"));
    let image = scratch.image();
    // Nothing reads what the format's marker holds.
    for (path, bytes) in image.0.iter().filter(|(path, _)| !path.ends_with("format.json")) {
        let (name, last_line) = (
            path.rsplit('/').next().unwrap(),
            bytes[..bytes.len() - 1].iter().rposition(|byte| *byte == b'\n'),
        );
        // Without its last commit a log is that of the version before.
        let is_last_commit = name == "00000000000000000003.json";
        let lengths =
            [Some(0), Some(bytes.len() / 2), last_line.filter(|_| path.contains("_delta_log")), None];
        for length in lengths.into_iter().filter(|length| length.is_some() || !is_last_commit) {
            let mut damaged = image.clone();
            damaged.0.remove(path);
            damaged.0.extend(length.map(|length| (path.clone(), bytes.slice(..length))));
            scratch.restore(&damaged);
            let findings = scratch.run(&["--format", "csv", "-e", "CHECK TABLE t"]).failure(name);
            assert!(
                findings.starts_with("damaged,") && findings.contains(name),
                "{path} {length:?}: {findings}"
            );
            match scratch.session().cells("SELECT sum(value) FROM t WHERE tag = 'x1'") {
                Ok(rows) => assert_eq!(rows, [["459"]], "{path} {length:?}"),
                Err(error) => assert!(error.to_string().contains(name), "{path} {length:?}: {error}"),
            }
        }
    }
}

#[test]
fn check_finds_one_changed_byte_and_its_remedy_works() {
    let scratch = two_days();
    let file = scratch.files("lake/t", ".parquet").remove(0);
    let mut bytes = fs::read(&file).unwrap();
    bytes[40] ^= 1;
    fs::write(&file, bytes).unwrap();
    let findings = scratch.run(&["--format", "csv", "-e", "CHECK TABLE t"]).failure("is damaged");
    assert!(findings.contains("its bytes have changed"), "{findings}");
    scratch.session().fails("CHECK TABLE t", "is damaged");
    let remedy = findings.split("with ").nth(1).unwrap().split(" and KILL").next().unwrap();
    assert_eq!(
        scratch.csv(&format!("{remedy}; KILL t ALL; SELECT count(*) FROM t")).lines().last(),
        Some("50")
    );
    assert!(scratch.csv("CHECK TABLE t").starts_with("ok,"));
}

#[test]
fn check_lists_orphans_and_not_the_files_of_earlier_versions() {
    let scratch = two_days();
    scratch.csv("UPDATE t SET tag = 'y'; MARK UNUSED t ALL; MARK USED t ALL");
    scratch.write("lake/t/part-stray.parquet", "x");
    let findings = scratch.session().cells("CHECK TABLE t").unwrap();
    assert_eq!(findings.iter().map(|row| &row[0]).collect::<Vec<_>>(), ["orphan", "ok"]);
    assert_eq!(findings[0][2], "part-stray.parquet");
}

#[test]
fn a_damaged_checkpoint_is_named_and_can_be_deleted() {
    let scratch = two_days();
    scratch.csv("ALTER TABLE t SET TBLPROPERTIES ('delta.checkpointInterval' = 1)");
    let checkpoint = scratch.files("lake/t", ".checkpoint.parquet").remove(0);
    fs::write(&checkpoint, "cut").unwrap();
    scratch.run(&["-e", TAGGED.0]).failure("1.checkpoint.parquet");
    assert!(
        scratch
            .run(&["-e", "CHECK TABLE t"])
            .failure("is damaged")
            .contains("delete its checkpoint and _last_checkpoint")
    );
    fs::remove_file(&checkpoint)
        .and_then(|()| fs::remove_file(checkpoint.with_file_name("_last_checkpoint")))
        .unwrap();
    assert_eq!(scratch.csv(TAGGED.0), TAGGED.1);
}

#[test]
fn a_changed_manifest_gives_no_file_to_vacuum() {
    let scratch = two_days();
    scratch.csv("MARK UNUSED t ALL");
    let manifest = scratch.files("lake/t/_lakesh/manifests", ".json").remove(0);
    fs::write(&manifest, fs::read_to_string(&manifest).unwrap().replace("part-", "pard-")).unwrap();
    scratch.session().fails("VACUUM t RETAIN 0 HOURS", "has changed since it was written");
    assert_eq!(scratch.files("lake/t", ".parquet").len(), 2);
}

#[test]
fn a_lost_segment_with_a_deletion_vector_can_be_given_up() {
    let scratch = two_days();
    scratch.csv("ALTER TABLE t SET TBLPROPERTIES ('delta.enableDeletionVectors' = true); DELETE FROM t WHERE value = 0");
    fs::remove_file(&scratch.files("lake/t", ".parquet")[0]).unwrap();
    scratch.csv("MARK UNUSED t INTERVAL '1970-01-01/P1D'; KILL t ALL; CHECK TABLE t");
    assert_eq!(scratch.csv("SELECT count(tag) FROM t"), "50\n");
}

#[test]
fn a_checkpoint_shows_that_its_commit_is_lost() {
    let scratch = two_days();
    scratch.csv("ALTER TABLE t SET TBLPROPERTIES ('delta.checkpointInterval' = 1)");
    fs::remove_file(scratch.files("lake/t", "1.json").remove(0)).unwrap();
    scratch.run(&["-e", "CHECK TABLE t"]).failure("00001.json");
}

#[test]
fn no_rewrite_gives_a_changed_byte_a_right_checksum() {
    let vectors = "ALTER TABLE t SET TBLPROPERTIES ('delta.enableDeletionVectors' = true);";
    let merge = "MERGE INTO t USING (SELECT 0 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET flag = 1";
    let rewrites = [
        "UPDATE t SET flag = 1 WHERE id = 0",
        "UPDATE t SET flag = 1",
        "DELETE FROM t WHERE id = 0",
        merge,
        &format!("{vectors} UPDATE t SET flag = 1 WHERE id = 0"),
        &format!("{vectors} {merge}"),
        "OPTIMIZE t PARTITIONED BY ALL CLUSTERED BY noise",
        "ALTER TABLE t DROP COLUMN flag",
        "ERASE FROM t WHERE id = 0",
        "ERASE FROM t WHERE id = 0 KEEP HISTORY",
        "ERASE FROM t WHERE noise = 1",
        "INSERT OVERWRITE t SELECT * FROM t",
        "CREATE OR REPLACE TABLE t AS SELECT * FROM t",
    ];
    let scratch = Scratch::new();
    scratch.csv(
        "CREATE TABLE t AS SELECT value AS id, CAST(sin(value) * 9e18 AS BIGINT) AS noise, 0 AS flag FROM range(2000)",
    );
    let file = scratch.files("lake/t", ".parquet").remove(0);
    let mut bytes = fs::read(&file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&file, bytes).unwrap();
    let damaged = scratch.image();
    for rewrite in rewrites {
        scratch.restore(&damaged);
        scratch.run(&["-e", rewrite]).failure("no longer match their checksum. CHECK TABLE t");
        scratch.run(&["-e", "CHECK TABLE t"]).failure("is damaged");
    }
    // To give up all of its rows copies none.
    scratch.csv("DELETE FROM t; CHECK TABLE t");
}
