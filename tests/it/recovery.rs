//! Damaged files, statements that were cut short, and processes that race, through the real binary.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use crate::support::{Run, Scratch, Sql};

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

/// Starts a process for each script before it waits for any.
fn race(scratch: &Scratch, scripts: impl Iterator<Item = String>) -> Vec<Run> {
    let start = |sql: String| {
        let mut command = scratch.command();
        command.args(["--format", "csv", "-e", &sql]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    };
    let children: Vec<_> = scripts.map(start).collect();
    children.into_iter().map(|child| child.unwrap().wait_with_output().unwrap().into()).collect()
}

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
fn a_kill_that_was_cut_short_is_finished_by_running_it_again() {
    let scratch = two_days();
    let files = || [scratch.files("lake/t", ".parquet"), scratch.files("lake/t", ".idx")].concat();
    let before: Vec<_> = files().into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    scratch.csv("MARK UNUSED t INTERVAL '1970-01-01/P1D'; KILL t ALL");
    let survivors = files();
    assert_eq!(survivors.len(), 2);

    // This is what a crash between the commit and the deletions leaves.
    let mut bytes = 0;
    for (content, path) in before.iter().filter(|(_, path)| !survivors.contains(path)) {
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
        bytes += content.len();
    }
    assert_eq!(scratch.csv("MARK USED t ALL; SELECT count(*) FROM t"), "0,2\n50\n");
    assert_eq!(scratch.csv("KILL t ALL"), format!("1,{bytes}\n"));
    assert_eq!(files(), survivors);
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
fn racing_appends_all_land_under_ids_of_their_own() {
    let scratch = Scratch::new();
    let insert =
        |n| format!("INSERT INTO t SELECT TIMESTAMP '2020-01-01' AS __time, {n} AS n PARTITIONED BY DAY;");
    let runs = race(&scratch, (1..=4).map(|n| insert(n).repeat(4)));
    let answers: String = runs.into_iter().map(Run::success).collect();
    let mut versions: Vec<u32> =
        answers.lines().map(|row| row.split(',').next().unwrap().parse().unwrap()).collect();
    versions.sort();
    assert_eq!(versions, Vec::from_iter(0..16));
    assert_eq!(
        scratch.csv("SELECT sum(n) FROM t; SELECT count(DISTINCT segment_id) FROM sys.segments"),
        "40\n16\n"
    );
}

#[test]
fn of_racing_creates_exactly_one_wins() {
    let scratch = Scratch::new();
    let runs = race(&scratch, (0..4).map(|n| format!("CREATE TABLE t AS SELECT {n} AS n")));
    let (winners, losers): (Vec<_>, Vec<_>) =
        runs.into_iter().enumerate().partition(|(_, run)| run.code == Some(0));
    assert_eq!(winners.len(), 1, "{winners:?} {losers:?}");
    losers.into_iter().for_each(|(_, run)| drop(run.failure("exists")));
    assert_eq!(scratch.csv("SELECT n FROM t"), format!("{}\n", winners[0].0));
    assert_eq!(scratch.files("lake/t", ".parquet").len(), 1);
}

#[test]
fn racing_rewrites_lose_no_update() {
    let scratch = Scratch::new();
    scratch.csv("CREATE TABLE t AS SELECT 0 AS n");
    let runs = race(&scratch, (0..4).map(|_| "INSERT OVERWRITE t SELECT n + 1 FROM t".to_owned()));
    let landed = runs.iter().filter(|run| run.code == Some(0)).count();
    assert!(landed > 0, "{runs:?}");
    assert_eq!(scratch.csv("SELECT n FROM t"), format!("{landed}\n"));
}
