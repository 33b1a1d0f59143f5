//! A table's records of loads are its own.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::tap::{Fate, tapped};
use crate::support::{Scratch, Sql};

/// Tables `a` and `b`, each with the record of a load that rejected a row.
fn two_tables() -> Scratch {
    let scratch = Scratch::new();
    for (table, rejected) in [("a", "annie"), ("b", "bert")] {
        scratch.write("rows.csv", format!("id,who\n1,ann\n2,bob\nx,{rejected}\n"));
        scratch.csv(&format!("CREATE TABLE {table} (id INT, who STRING); LOAD 'rows.csv' INTO {table} WITH (max_filter_ratio = 0.5)"));
    }
    scratch
}

fn record_with(scratch: &Scratch, text: &str) -> Option<PathBuf> {
    let records = scratch.files("lake/_lakesh/loads", ".json");
    records.into_iter().find(|path| fs::read_to_string(path).unwrap().contains(text))
}

/// Moves a record to where format 1 has it.
fn flatten(record: PathBuf) -> PathBuf {
    let flat = record.parent().unwrap().with_file_name(record.file_name().unwrap());
    fs::rename(record, &flat).unwrap();
    flat
}

#[test]
fn a_damaged_record_concerns_only_its_own_table() {
    for place in [std::convert::identity, flatten] {
        let scratch = two_tables();
        let record = place(record_with(&scratch, "annie").unwrap());
        let bytes = fs::read(&record).unwrap();
        fs::write(&record, &bytes[..bytes.len() - 3]).unwrap();
        let name = record.file_name().unwrap().to_str().unwrap();

        let listed = scratch.run(&["--format", "csv", "-e", "SELECT datasource FROM sys.loads"]);
        assert!(listed.stderr.starts_with("Warning: ") && listed.stderr.contains(name), "{listed:?}");
        assert_eq!(listed.success(), "b\n");
        let findings = scratch.run(&["--format", "csv", "-e", "CHECK TABLE a"]).failure(name);
        assert!(findings.starts_with("damaged,record,"), "{findings}");
        scratch.csv("CHECK TABLE b; ERASE FROM b WHERE who = 'bob'");
        assert!(record.exists());

        scratch.csv("ERASE FROM a WHERE who = 'annie'; CHECK TABLE a");
        assert!(!record.exists());
    }
}

#[test]
fn an_erasure_reads_no_record_of_another_table() {
    let scratch = two_tables();
    let other = record_with(&scratch, "annie").unwrap();
    let read = Arc::new(Mutex::new(Vec::new()));
    let noted = read.clone();
    let surroundings = tapped(move |call| {
        noted.lock().push(call.path);
        Fate::Pass
    });
    scratch.session_in(surroundings).rows("ERASE FROM b WHERE who = 'bob'");
    assert!(!read.lock().iter().any(|path| other.ends_with(path) && !path.is_empty()));
    assert_eq!(scratch.csv("SELECT text FROM sys.load_errors"), "\"x,annie\"\n");
}

#[test]
fn records_follow_their_table_under_another_name() {
    let scratch = two_tables();
    fs::rename(scratch.path("lake/a"), scratch.path("lake/moved")).unwrap();
    scratch.csv("ERASE FROM moved WHERE who = 'bob'");
    assert_eq!(record_with(&scratch, "annie"), None);
    scratch.csv("DROP TABLE moved");
    assert_eq!(scratch.csv("SELECT datasource FROM sys.loads"), "b\n");
}

#[test]
fn so_do_records_of_format_1() {
    let scratch = two_tables();
    ["annie", "bert"].into_iter().for_each(|name| drop(flatten(record_with(&scratch, name).unwrap())));
    fs::rename(scratch.path("lake/a"), scratch.path("lake/moved")).unwrap();
    scratch.csv("ERASE FROM moved WHERE who = 'bob'");
    assert_eq!(scratch.csv("SELECT text FROM sys.load_errors"), "\"x,bert\"\n");
}

#[test]
fn records_of_format_1_and_of_a_failed_first_load_are_erased_too() {
    let scratch = two_tables();
    flatten(record_with(&scratch, "annie").unwrap());
    scratch.write("rows.csv", "id,who\n1,ann\n2,carla,too many\n");
    scratch.run(&["-e", "LOAD 'rows.csv' INTO c"]).failure("carla");
    scratch.csv("CREATE TABLE c AS SELECT 'carla' AS who");
    assert_eq!(scratch.csv("SELECT count(*) FROM sys.load_errors"), "3\n");
    scratch.csv("ERASE FROM a WHERE who = 'bob'; ERASE FROM c WHERE who = 'carla'");
    assert_eq!(scratch.csv("SELECT datasource FROM sys.load_errors"), "b\n");
    assert_eq!(record_with(&scratch, "carla"), None);
}
