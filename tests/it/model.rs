//! Random statements on one table, against a plain model of its rows.
//!
//! The model knows which rows are used, marked and replaced, but not how they are cut into files.
//! Where a rule speaks of single segments, it reads their ids and rows from the table.
//!
//! `MODEL_SEEDS=100..200 cargo test model` runs other seeds. A failure prints its statements.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;

use lakesh::Session;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::delta_rs;
use crate::support::{Dice, Scratch, Sql};

const STEPS: usize = 40;
const DAYS: i64 = 2;
const PEOPLE: i64 = 6;
const HOUR_MICROS: i64 = 3_600_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    /// Copies of a row share it, so it must never be seen twice.
    id: i64,
    /// Since 1970.
    hour: i64,
    who: i64,
    amount: i64,
    extra: Option<i64>,
}

impl Row {
    /// From one of [`delta_rs::lines`].
    fn parse(line: &str) -> Self {
        let cells: BTreeMap<&str, &str> = line.split(' ').filter_map(|cell| cell.split_once('=')).collect();
        let number = |name| cells.get(name).and_then(|text| text.trim_start_matches('p').parse::<i64>().ok());
        Self {
            id: number("id").unwrap(),
            hour: number("__time").unwrap() / HOUR_MICROS,
            who: number("who").unwrap(),
            amount: number("n").or(number("m")).unwrap(),
            extra: number("extra"),
        }
    }
}

fn time(hour: i64) -> String {
    format!("1970-01-{:02}T{:02}:00:00.000Z", hour / 24 + 1, hour % 24)
}

fn time_test(hours: &Range<i64>) -> String {
    format!("__time >= '{}' AND __time < '{}'", time(hours.start), time(hours.end))
}

fn take(rows: &mut Vec<Row>, is_taken: impl Fn(&Row) -> bool) -> Vec<Row> {
    rows.extract_if(.., |row| is_taken(row)).collect()
}

fn sorted(rows: &[Row]) -> Vec<Row> {
    let mut rows = rows.to_vec();
    rows.sort();
    rows
}

/// Takes one copy of each of `rows` out of `from`.
#[track_caller]
fn subtract(from: &mut Vec<Row>, rows: &[Row]) {
    for row in rows {
        let at = from.iter().position(|other| other == row);
        from.swap_remove(at.unwrap_or_else(|| panic!("{row:?} is not among {from:?}")));
    }
}

/// What one version of the table holds.
#[derive(Clone, Default)]
struct Model {
    used: Vec<Row>,
    marked: Vec<Row>,
    replaced: Vec<Row>,
    is_renamed: bool,
    is_wide: bool,
    has_extra: bool,
}

impl Model {
    fn amount(&self) -> &'static str {
        if self.is_renamed { "m" } else { "n" }
    }

    fn columns(&self) -> [bool; 3] {
        [self.is_renamed, self.is_wide, self.has_extra]
    }

    fn lines(&self) -> Vec<String> {
        let line = |row: &Row| {
            let extra = row.extra.map(|extra| extra.to_string()).unwrap_or_default();
            let extra = if self.has_extra { format!("extra={extra} ") } else { String::new() };
            let (time, amount) = (row.hour * HOUR_MICROS, self.amount());
            format!("{extra}id={} __time={time} who=p{} {amount}={}", row.id, row.who, row.amount)
        };
        let mut lines: Vec<String> = self.used.iter().map(line).collect();
        lines.sort();
        lines
    }

    /// A query that gives `rows`, in the table's columns.
    fn query(&self, rows: &[Row]) -> String {
        let tuple = |row: &Row| {
            let extra = row.extra.map_or("NULL".into(), |extra| extra.to_string());
            format!("({extra}, {}, TIMESTAMP '{}', 'p{}', {})", row.id, time(row.hour), row.who, row.amount)
        };
        let tuples = rows.iter().map(tuple).collect::<Vec<_>>().join(", ");
        let (extra, amount) = (if self.has_extra { "extra, " } else { "" }, self.amount());
        format!(
            "SELECT {extra}id, __time, who, {amount} FROM (VALUES {tuples}) v(extra, id, __time, who, {amount})"
        )
    }

    fn every_list(&mut self) -> [&mut Vec<Row>; 3] {
        [&mut self.used, &mut self.marked, &mut self.replaced]
    }
}

/// A row of `sys.segments`.
#[derive(Clone)]
struct Segment {
    id: String,
    times: Range<String>,
    version: String,
    /// `NULL` if it is used.
    reason: String,
    path: PathBuf,
    /// Only if it is unused.
    rows: Vec<Row>,
}

impl Segment {
    fn is_rival_of(&self, other: &Self) -> bool {
        self.version != other.version
            && self.times.start < other.times.end
            && other.times.start < self.times.end
    }
}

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

    fn step(&mut self) {
        if self.model.used.is_empty() && self.dice.one_in(2) {
            return self.insert();
        }
        match self.dice.below(43) {
            0..4 => self.insert(),
            4..10 => self.replace(),
            10..12 => self.update(),
            12..14 => self.delete(),
            14..16 => self.merge(),
            16..20 => self.alter(),
            20..23 => self.mark_unused(),
            23..26 => self.mark_used(),
            26..32 => self.roll_back(),
            32..36 => self.restore(),
            36..40 => self.optimize(),
            40 => self.kill(),
            41 => self.destroy("VACUUM t RETAIN 0 HOURS".into(), None),
            _ => self.erase(),
        }
    }

    /// The first row of the answer.
    fn run(&mut self, sql: String) -> Vec<String> {
        self.statements.push(sql.clone());
        self.session.cells(&sql).unwrap().into_iter().next().unwrap_or_default()
    }

    fn write(&mut self, sql: String, inserted: usize, updated: usize, deleted: usize) {
        assert_eq!(self.run(sql)[2..], [inserted, updated, deleted].map(|count| count.to_string()));
    }

    fn day(&mut self) -> Range<i64> {
        let start = self.dice.below(DAYS) * 24;
        start..start + 24
    }

    /// How a lifecycle statement names a day or all time, and the segments wholly inside.
    fn scope(&mut self) -> (String, Vec<Segment>) {
        if self.dice.one_in(4) {
            return ("ALL".into(), self.segments.clone());
        }
        let day = self.day();
        let is_inside =
            |each: &&Segment| time(day.start) <= each.times.start && each.times.end <= time(day.end);
        (
            format!("INTERVAL '{}/P1D'", time(day.start)),
            self.segments.iter().filter(is_inside).cloned().collect(),
        )
    }

    fn new_rows(&mut self, hours: &Range<i64>) -> Vec<Row> {
        let count = 2 + self.dice.below(5);
        let new_row = |_| {
            self.last_id += 1;
            Row {
                id: self.last_id,
                hour: hours.start + self.dice.below((hours.end - hours.start) / 6) * 6,
                who: self.dice.below(PEOPLE),
                amount: self.dice.below(100),
                extra: Some(self.dice.below(10)).filter(|extra| self.model.has_extra && *extra > 2),
            }
        };
        (0..count).map(new_row).collect()
    }

    fn insert(&mut self) {
        let rows = self.new_rows(&(0..DAYS * 24));
        self.write(format!("INSERT INTO t {}", self.model.query(&rows)), rows.len(), 0, 0);
        self.model.used.extend(rows);
    }

    /// Overwrites all time, a day or half of one, with new rows or with copies of its own.
    fn replace(&mut self) {
        let day = self.day();
        let hours = match self.dice.below(5) {
            0 => 0..DAYS * 24,
            1 => day.start..day.start + 12,
            2 => day.start + 12..day.end,
            _ => day.clone(),
        };
        let (test, is_inside) = (time_test(&hours), |row: &Row| hours.contains(&row.hour));
        let lost = take(&mut self.model.used, is_inside);
        let (rows, query) = if self.dice.one_in(2) {
            (lost.clone(), format!("SELECT * FROM t WHERE {test}"))
        } else {
            let rows = self.new_rows(&hours);
            let query = self.model.query(&rows);
            (rows, query)
        };
        let range = if hours == (0..DAYS * 24) { "ALL".into() } else { format!("WHERE {test}") };
        let layout = self.dice.pick(&["", "", "", " PARTITIONED BY HOUR", " PARTITIONED BY MONTH"]).unwrap();
        self.write(format!("REPLACE INTO t OVERWRITE {range} {query}{layout}"), rows.len(), 0, lost.len());
        let hidden = take(&mut self.model.marked, is_inside);
        self.model.replaced.extend(lost.into_iter().chain(hidden));

        // A segment that was cut is replaced whole, so it also holds copies of the rows that stayed.
        let segments = self.read_segments();
        let mut copies = rows_of(&segments, "replaced");
        subtract(&mut copies, &self.model.replaced);
        subtract(&mut [&self.model.used[..], &self.model.marked].concat(), &copies);
        self.model.replaced.extend(copies);
        self.model.used.extend(rows);
    }

    fn update(&mut self) {
        let (who, amount) = (self.dice.below(PEOPLE), self.model.amount());
        let mut rows = take(&mut self.model.used, |row| row.who == who);
        let set = if self.dice.one_in(2) {
            rows.iter_mut().for_each(|row| row.amount += 1);
            format!("{amount} = {amount} + 1")
        } else {
            // In another chunk it is another row: its frozen copies stay behind.
            let (hour, shift) = (self.day().start + 6, self.last_id);
            self.last_id *= 2;
            rows.iter_mut().for_each(|row| (row.id, row.hour) = (row.id + shift, hour));
            format!("id = id + {shift}, __time = '{}'", time(hour))
        };
        self.write(format!("UPDATE t SET {set} WHERE who = 'p{who}'"), 0, rows.len(), 0);
        self.model.used.extend(rows);
    }

    fn delete(&mut self) {
        let (rest, day) = (self.dice.below(3), self.day());
        let gone = take(&mut self.model.used, |row| row.id % 3 == rest && day.contains(&row.hour));
        self.write(format!("DELETE FROM t WHERE id % 3 = {rest} AND {}", time_test(&day)), 0, 0, gone.len());
    }

    fn merge(&mut self) {
        let new = self.new_rows(&(0..DAYS * 24));
        let mut matched = take(&mut self.model.used, |row| row.id % 2 == 0);
        matched.iter_mut().for_each(|row| row.amount = self.dice.below(100));
        let (source, amount) = (self.model.query(&[&new[..], &matched].concat()), self.model.amount());
        let mut sql = format!(
            "MERGE INTO t USING ({source}) s ON t.id = s.id WHEN MATCHED AND s.{amount} < 25 THEN DELETE \
             WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
        );
        let mut gone = take(&mut matched, |row| row.amount < 25);
        if self.dice.one_in(2) {
            sql += " WHEN NOT MATCHED BY SOURCE AND who = 'p0' THEN DELETE";
            gone.extend(take(&mut self.model.used, |row| row.who == 0));
        }
        self.write(sql, new.len(), matched.len(), gone.len());
        self.model.used.extend(new.into_iter().chain(matched));
    }

    fn alter(&mut self) {
        let (model, amount) = (&mut self.model, self.past.last().unwrap().0.amount());
        let alteration = match self.dice.below(3) {
            0 => {
                model.is_renamed ^= true;
                format!("RENAME COLUMN {amount} TO {}", model.amount())
            }
            1 => {
                model.is_wide ^= true;
                format!("ALTER COLUMN {amount} TYPE {}", if model.is_wide { "BIGINT" } else { "INT" })
            }
            _ => {
                model.has_extra ^= true;
                model.every_list().into_iter().flatten().for_each(|row| row.extra = None);
                if model.has_extra { "ADD COLUMNS (extra INT FIRST)" } else { "DROP COLUMN extra" }.into()
            }
        };
        self.run(format!("ALTER TABLE t {alteration}"));
    }

    fn mark_unused(&mut self) {
        let (scope, mut segments) = self.scope();
        segments.retain(|each| each.reason == "NULL");
        match self.dice.pick(&segments).filter(|_| self.dice.one_in(2)) {
            Some(segment) => self.hide(&by_id(std::slice::from_ref(&segment)), &[segment]),
            None => self.hide(&scope, &segments),
        }
    }

    fn hide(&mut self, scope: &str, segments: &[Segment]) {
        for segment in segments {
            let lines = delta_rs::ours(&self.session, &format!("SELECT * FROM segment('{}')", segment.id));
            let rows: Vec<Row> = lines.iter().map(|line| Row::parse(line)).collect();
            subtract(&mut self.model.used, &rows);
            self.model.marked.extend(rows);
        }
        assert_eq!(self.run(format!("MARK UNUSED t {scope}"))[0], segments.len().to_string());
    }

    fn mark_used(&mut self) {
        let (scope, segments) = self.scope();
        self.run(format!("MARK USED t {scope}"));
        let back = rows_of(&segments, "marked");
        subtract(&mut self.model.marked, &back);
        self.model.used.extend(back);
    }

    /// Names a replaced segment, mostly after hiding those that are in its way.
    fn roll_back(&mut self) {
        let replaced: Vec<Segment> =
            self.segments.iter().filter(|each| each.reason == "replaced").cloned().collect();
        let Some(segment) = self.dice.pick(&replaced) else { return self.replace() };
        let rivals = |game: &Self, reason: &str| -> Vec<Segment> {
            game.segments
                .iter()
                .filter(|each| each.reason == reason && each.is_rival_of(&segment))
                .cloned()
                .collect()
        };
        let (sql, in_the_way) = (format!("MARK USED t SEGMENTS ('{}')", segment.id), rivals(self, "NULL"));
        if !in_the_way.is_empty() {
            if self.dice.one_in(4) {
                // Whether it is refused or skipped, nothing may change.
                self.statements.push(sql.clone());
                return match self.session.cells(&sql) {
                    Ok(answer) => assert_eq!(answer[0][0], "0"),
                    Err(error) => assert!(error.to_string().contains("overlap"), "{error}"),
                };
            }
            self.hide(&by_id(&in_the_way), &in_the_way);
            self.check();
        }
        assert_eq!(self.run(sql)[0], "1");
        let overshadowed = rows_of(&rivals(self, "marked"), "marked");
        subtract(&mut self.model.marked, &overshadowed);
        subtract(&mut self.model.replaced, &segment.rows);
        self.model.replaced.extend(overshadowed);
        self.model.used.extend(segment.rows);
    }

    fn restore(&mut self) {
        let version = self.past.len().saturating_sub(1 + self.dice.below(8) as usize);
        let sql = format!("RESTORE t TO VERSION AS OF {version}");
        if !self.readable.contains(&version) {
            self.statements.push(format!("-- refused: {sql}"));
            let error = self.session.cells(&sql).unwrap_err();
            return assert!(error.to_string().contains("cannot restore"), "{error}");
        }
        let (model, mut segments) = self.past[version].clone();
        segments.retain(|segment| segment.path.exists());
        self.model =
            Model { marked: rows_of(&segments, "marked"), replaced: rows_of(&segments, "replaced"), ..model };
        self.run(sql);
    }

    fn optimize(&mut self) {
        let layouts =
            ["", " PARTITIONED BY DAY CLUSTERED BY who", " PARTITIONED BY MONTH", " PARTITIONED BY HOUR"];
        let layout = self.dice.pick(&layouts).unwrap();
        self.run(format!("OPTIMIZE t{layout}"));
    }

    fn kill(&mut self) {
        let (scope, segments) = self.scope();
        subtract(&mut self.model.marked, &rows_of(&segments, "marked"));
        subtract(&mut self.model.replaced, &rows_of(&segments, "replaced"));
        self.destroy(format!("KILL t {scope}"), None);
    }

    fn erase(&mut self) {
        let who = self.dice.below(PEOPLE);
        let count = self.model.every_list().map(|rows| take(rows, |row| row.who == who).len()).iter().sum();
        self.destroy(format!("ERASE FROM t WHERE who = 'p{who}'"), Some(count));
        for version in &self.readable {
            assert!(
                self.past[*version].0.used.iter().all(|row| row.who != who),
                "p{who} is in version {version}"
            );
        }
    }

    /// Runs a statement that may cost earlier versions their files.
    fn destroy(&mut self, sql: String, count: Option<usize>) {
        let answer = self.run(sql);
        assert!(count.is_none_or(|count| answer[0] == count.to_string()), "{answer:?}, and not {count:?}");
        self.intact_from = self.session.cells("DESCRIBE HISTORY t LIMIT 1").unwrap()[0][0].parse().unwrap();
        self.check();
        self.check_history();
    }

    fn read_segments(&self) -> Vec<Segment> {
        let sql = r#"SELECT segment_id, "start", "end", version, unused_reason, path FROM sys.segments ORDER BY 2, 3, 4, partition_num"#;
        let segment = |cells: Vec<String>| {
            let [id, start, end, version, reason, path] = cells.try_into().unwrap();
            let (path, mut rows) = (self.scratch.path("lake/t").join(path), Vec::new());
            if reason != "NULL" {
                let reader = ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(&path).unwrap());
                let batches: Vec<_> = reader.unwrap().build().unwrap().map(Result::unwrap).collect();
                rows = delta_rs::lines(&batches).iter().map(|line| Row::parse(line)).collect();
            }
            Segment { id, times: start..end, version, reason, path, rows }
        };
        self.session.cells(sql).unwrap().into_iter().map(segment).collect()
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
        for source in
            [diff].into_iter().chain(self.has_feed.then(|| format!("table_changes('t', {version})")))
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
