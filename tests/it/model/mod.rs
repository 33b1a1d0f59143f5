//! Random statements on one table, against a plain model of its rows.
//!
//! The model knows which rows are used, marked and replaced, but not how they are cut into files.
//! Where a rule speaks of single segments, it reads their ids and rows from the table.
//!
//! `MODEL_SEEDS=100..200 cargo test model` runs other seeds. A failure prints its statements.

mod moves;
mod rows;

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use lakesh::Session;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use self::rows::{Model, Row, Segment, sorted, subtract, take, time, time_test};
use crate::delta_rs;
use crate::erasure::witness;
use crate::support::{Dice, Scratch, Sql};

const STEPS: usize = 40;
const DAYS: i64 = 2;
const PEOPLE: i64 = 6;
const HOUR_MICROS: i64 = 3_600_000_000;

struct Game {
    dice: Dice,
    scratch: Scratch,
    session: Session,
    model: Model,
    segments: Vec<Segment>,
    /// By version.
    past: Vec<(Model, Vec<Segment>)>,
    readable: Vec<usize>,
    /// No version from this one on has lost a file.
    intact_from: usize,
    last_id: i64,
    has_feed: bool,
    statements: Vec<String>,
}

impl Drop for Game {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{};", self.statements.join(";\n"));
        }
    }
}

impl Game {
    fn play(seed: u64) {
        let scratch = Scratch::new();
        let mut game = Self {
            dice: Dice(seed),
            session: scratch.session(),
            scratch,
            model: Model::default(),
            segments: Vec::new(),
            past: Vec::new(),
            readable: Vec::new(),
            intact_from: 0,
            last_id: 0,
            has_feed: seed & 2 == 2,
            statements: vec![format!("-- seed {seed}")],
        };
        game.run(format!(
            "CREATE TABLE t (id BIGINT, __time TIMESTAMP, who STRING, n INT) PARTITIONED BY DAY TBLPROPERTIES \
             ('delta.enableDeletionVectors' = '{}', 'delta.enableChangeDataFeed' = '{}', 'delta.checkpointInterval' = '7')",
            seed & 1 == 1,
            game.has_feed
        ));
        game.check();
        for _ in 0..STEPS {
            if game.dice.one_in(4) {
                game.session = game.scratch.session();
            }
            game.step();
            game.check();
        }
        game.check_history();
    }

    fn read_segments(&self) -> Vec<Segment> {
        let sql = r#"SELECT segment_id, "start", "end", version, unused_reason, path FROM sys.segments ORDER BY 2, 3, 4, partition_num"#;
        let segment = |cells: Vec<String>| {
            let [id, start, end, version, reason, path] = cells.try_into().unwrap();
            let path = self.scratch.path("lake/t").join(path);
            let rows = if reason == "NULL" { Vec::new() } else { rows_in(&path) };
            Segment { id, times: start..end, version, reason, path, rows }
        };
        self.session.cells(sql).unwrap().into_iter().map(segment).collect()
    }

    /// The unused segments of an earlier version, from its manifest. They have only reasons, paths and rows.
    fn unused_in(&self, version: usize) -> Vec<Segment> {
        let folder = self.scratch.path("lake/t");
        let Some(manifest) = crate::kernel::manifest(&folder, Some(version as u64)) else {
            return Vec::new();
        };
        let segment = |unused: &serde_json::Value| {
            let path = folder.join(unused["add"]["path"].as_str().unwrap());
            let reason = unused["mark"]["reason"].as_str().unwrap().to_owned();
            Segment { rows: rows_in(&path), reason, path, ..Segment::default() }
        };
        manifest["unused"].as_array().unwrap().iter().map(segment).collect()
    }

    fn check(&mut self) {
        let expected = self.model.lines();
        assert_eq!(delta_rs::ours(&self.session, "SELECT * FROM t"), expected);
        assert_eq!(delta_rs::scan(&self.scratch.path("lake/t"), None), expected, "as delta-rs reads it");
        // Marked rows may come back at any time, so they count as well.
        let mut ids = HashSet::new();
        for row in self.model.used.iter().chain(&self.model.marked) {
            assert!(ids.insert(row.id), "{row:?} is there twice");
        }

        self.segments = self.read_segments();
        assert_eq!(rows_of(&self.segments, "marked"), sorted(&self.model.marked), "the marked rows");
        assert_eq!(rows_of(&self.segments, "replaced"), sorted(&self.model.replaced), "the replaced rows");
        let ids: HashSet<&String> = self.segments.iter().map(|segment| &segment.id).collect();
        assert_eq!(ids.len(), self.segments.len(), "two segments have one id");

        let history = self.session.cells("DESCRIBE HISTORY t").unwrap();
        let version = |cells: &Vec<String>| cells[0].parse::<usize>().unwrap();
        let known = self.past.len();
        self.past.resize(version(&history[0]) + 1, (self.model.clone(), self.segments.clone()));
        assert_eq!(self.past.last().unwrap().0.lines(), expected, "the rows changed with no new version");
        self.readable = history.iter().filter(|cells| cells[5] == "true").map(version).collect();
        let lost = (self.intact_from..self.past.len()).find(|version| !self.readable.contains(version));
        assert_eq!(lost, None, "a version is unreadable, though nothing was deleted since");
        if self.intact_from < known && known < self.past.len() {
            self.check_changes(known);
        }
    }

    /// The changes of a version lead from the rows of the one before to its own.
    fn check_changes(&self, version: usize) {
        let (before, after) = (&self.past[version - 1].0, &self.past[version].0);
        if before.columns() != after.columns() {
            return;
        }
        let diff = format!("table_diff('t', {}, {version})", version - 1);
        for source in [diff]
            .into_iter()
            .chain(self.has_feed.then(|| format!("table_changes('t', {version}, {version})")))
        {
            let (added, removed): (Vec<_>, Vec<_>) =
                delta_rs::ours(&self.session, &format!("SELECT * FROM {source}"))
                    .into_iter()
                    .partition(|line| line.contains("=insert") || line.contains("=update_postimage"));
            let parse = |lines: Vec<String>| lines.iter().map(|line| Row::parse(line)).collect::<Vec<_>>();
            let mut rows = before.used.clone();
            subtract(&mut rows, &parse(removed));
            rows.extend(parse(added));
            assert_eq!(sorted(&rows), sorted(&after.used), "{source}");
        }
    }

    /// Files never change, so this need only run when some were deleted, and at the end.
    fn check_history(&self) {
        for (version, (model, _)) in self.past.iter().enumerate() {
            let sql = format!("SELECT * FROM t VERSION AS OF {version}");
            if self.readable.contains(&version) {
                assert_eq!(delta_rs::ours(&self.session, &sql), model.lines(), "{sql}");
                let theirs = delta_rs::scan(&self.scratch.path("lake/t"), Some(version as u64));
                assert_eq!(theirs, model.lines(), "{sql}, as delta-rs reads it");
            } else {
                assert!(self.session.cells(&sql).is_err(), "history calls it unreadable: {sql}");
            }
        }
    }
}

fn rows_in(file: &Path) -> Vec<Row> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(file).unwrap());
    let batches: Vec<_> = reader.unwrap().build().unwrap().map(Result::unwrap).collect();
    delta_rs::lines(&batches).iter().map(|line| Row::parse(line)).collect()
}

fn by_id(segments: &[Segment]) -> String {
    let ids: Vec<String> = segments.iter().map(|segment| format!("'{}'", segment.id)).collect();
    format!("SEGMENTS ({})", ids.join(", "))
}

fn rows_of(segments: &[Segment], reason: &str) -> Vec<Row> {
    let segments = segments.iter().filter(|segment| segment.reason == reason);
    sorted(&segments.flat_map(|segment| segment.rows.clone()).collect::<Vec<_>>())
}

/// The two lowest bits of a seed turn deletion vectors and the change feed on.
fn play_seeds_ending_in(bits: u64) {
    let seeds = std::env::var("MODEL_SEEDS").unwrap_or("0..4".into());
    let (first, end) = seeds.split_once("..").expect("MODEL_SEEDS is like 100..200");
    (first.parse().unwrap()..end.parse().unwrap()).filter(|seed: &u64| seed & 3 == bits).for_each(Game::play);
}

#[test]
fn a_plain_table_follows_the_model() {
    play_seeds_ending_in(0);
}

#[test]
fn a_table_with_deletion_vectors_follows_the_model() {
    play_seeds_ending_in(1);
}

#[test]
fn a_table_with_a_change_feed_follows_the_model() {
    play_seeds_ending_in(2);
}

#[test]
fn a_table_with_both_follows_the_model() {
    play_seeds_ending_in(3);
}
