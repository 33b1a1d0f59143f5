//! A scratch lake, and two ways to run SQL on it: through the library and through the real binary.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use lakesh::arrow::array::{Array, AsArray, RecordBatch};
use lakesh::arrow::compute::cast;
use lakesh::arrow::datatypes::{DataType, TimeUnit, TimestampMicrosecondType};
use lakesh::arrow::util::display::array_value_to_string;
use lakesh::{Answer, Error, Options, Session, Surroundings};
use tempfile::TempDir;

use crate::clouds::{Cloud, Remote};

pub const BINARY: &str = env!("CARGO_BIN_EXE_lakesh");

/// The folder of the files that tests read.
pub const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data");

/// A temporary folder, and a lake: its folder `lake`, or a prefix in a bucket. All of it is deleted on drop.
pub struct Scratch {
    folder: TempDir,
    pub remote: Option<Remote>,
}

impl Scratch {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), remote: None }
    }

    pub fn on(cloud: Cloud) -> Self {
        Self { remote: Some(Remote::new(cloud)), ..Self::new() }
    }

    pub fn lake(&self) -> String {
        self.remote.as_ref().map_or_else(|| self.path("lake").to_str().unwrap().to_owned(), Remote::url)
    }

    /// Fills in `$SCRATCH`, `$LAKE` and `$DATA`.
    pub fn expand(&self, sql: &str) -> String {
        sql.replace("$SCRATCH", self.root().to_str().unwrap())
            .replace("$LAKE", &self.lake())
            .replace("$DATA", DATA)
    }

    /// Every file in the lake.
    pub fn image(&self) -> Image {
        self.remote.as_ref().map_or_else(|| Image::of_folder(&self.path("lake")), Remote::image)
    }

    /// Makes the lake hold these files and no others.
    pub fn restore(&self, image: &Image) {
        match &self.remote {
            Some(remote) => remote.restore(image),
            None => image.write_to(&self.path("lake")),
        }
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root().join(name)
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    /// The files at any depth under `folder` whose names end in `suffix`, sorted.
    pub fn files(&self, folder: &str, suffix: &str) -> Vec<PathBuf> {
        let folder = glob::Pattern::escape(self.path(folder).to_str().unwrap());
        let found = glob::glob(&format!("{folder}/**/*{suffix}")).unwrap();
        found.map(Result::unwrap).filter(|path| path.is_file()).collect()
    }

    pub fn session(&self) -> Session {
        self.session_in(Surroundings::default())
    }

    pub fn session_in(&self, surroundings: Surroundings) -> Session {
        let variables = Some(self.remote.iter().flat_map(Remote::variables).collect());
        Session::open_in(&self.lake(), &Options::default(), Surroundings { variables, ..surroundings })
            .unwrap()
    }

    /// A session whose time stands still until the clock is moved.
    pub fn session_on(&self, clock: &Clock) -> Session {
        self.session_in(clock.set_in(Surroundings::default()))
    }

    /// The binary. It starts in the scratch folder, so it finds the lake and relative paths there.
    pub fn command(&self) -> Command {
        let mut command = Command::new(BINARY);
        self.prepare(&mut command);
        command
    }

    /// Keeps a command from the settings of whoever runs the tests.
    pub fn prepare<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let starts = ["LAKESH_", "AWS_", "AZURE_", "IDENTITY_", "GOOGLE_", "GCE_"];
        let inherited = std::env::vars_os()
            .map(|(name, _)| name)
            .filter(|name| starts.iter().any(|start| name.to_string_lossy().starts_with(start)));
        inherited.for_each(|name| _ = command.env_remove(name));
        if let Some(remote) = &self.remote {
            command.envs(remote.variables()).env("LAKESH_LAKE", remote.url());
        }
        command.current_dir(self.root()).env("LAKESH_HISTORY", self.path("history"))
    }

    /// Runs the binary to its end, with nothing on standard input.
    pub fn run(&self, args: &[&str]) -> Run {
        self.run_with_input(args, "")
    }

    pub fn run_with_input(&self, args: &[&str], input: impl AsRef<[u8]>) -> Run {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
        self.command().args(args).stdin(file).output().unwrap().into()
    }

    /// What the binary prints as CSV for statements that must succeed.
    #[track_caller]
    pub fn csv(&self, sql: &str) -> String {
        self.run(&["--format", "csv", "-e", sql]).success()
    }
}

/// Files by their paths within a folder.
#[derive(Clone, Default, PartialEq)]
pub struct Image(pub BTreeMap<String, Bytes>);

impl Image {
    pub fn of_folder(folder: &Path) -> Self {
        let found = glob::glob(&format!("{}/**/*", glob::Pattern::escape(folder.to_str().unwrap()))).unwrap();
        let entry = |path: PathBuf| {
            (
                path.strip_prefix(folder).unwrap().to_str().unwrap().to_owned(),
                std::fs::read(&path).unwrap().into(),
            )
        };
        Self(found.map(Result::unwrap).filter(|path| path.is_file()).map(entry).collect())
    }

    pub fn write_to(&self, folder: &Path) {
        if folder.exists() {
            std::fs::remove_dir_all(folder).unwrap();
        }
        for (path, bytes) in self.0.iter().map(|(path, bytes)| (folder.join(path), bytes)) {
            std::fs::create_dir_all(path.parent().unwrap())
                .and_then(|()| std::fs::write(path, bytes))
                .unwrap();
        }
    }
}

/// SplitMix64, so that a seed means the same on every release of every crate.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: i64) -> i64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % limit as u64) as i64
    }

    pub fn one_in(&mut self, count: i64) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> Option<T> {
        (!items.is_empty()).then(|| items[self.below(items.len() as i64) as usize].clone())
    }
}

/// The time of a session, in milliseconds.
pub struct Clock(Arc<AtomicI64>);

impl Clock {
    pub fn at(time: &str) -> Self {
        Self(Arc::new(chrono::DateTime::parse_from_rfc3339(time).unwrap().timestamp_millis().into()))
    }

    pub fn set_in(&self, surroundings: Surroundings) -> Surroundings {
        let millis = self.0.clone();
        Surroundings { clock: Some(Box::new(move || millis.load(Ordering::Relaxed) * 1000)), ..surroundings }
    }

    pub fn pass(&self, millis: i64) {
        self.0.fetch_add(millis, Ordering::Relaxed);
    }
}

/// Waits for something that another process does. The limit only ends a test that would hang.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Sends SIGTERM.
pub fn terminate(process: &Child) {
    assert!(
        Command::new("sh").args(["-c", "kill \"$0\"", &process.id().to_string()]).status().unwrap().success()
    );
}

/// A process that runs until it is dropped.
pub struct Daemon {
    pub process: Child,
    /// The first line of its standard error, which says where it listens.
    pub greeting: String,
}

impl Daemon {
    pub fn start(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let greeting = lines.next().unwrap();
        std::thread::spawn(|| lines.for_each(|line| eprintln!("{line}")));
        Self { process, greeting }
    }

    #[track_caller]
    pub fn url(&self) -> &str {
        &self.greeting[self.greeting.find("http://").expect(&self.greeting)..]
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

/// A finished run of the binary.
#[derive(Debug)]
pub struct Run {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Run {
    /// Asserts exit code 0, and returns standard output.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.stdout
    }

    /// Asserts exit code 1 and one error that mentions `text`, and returns standard output.
    #[track_caller]
    pub fn failure(self, text: &str) -> String {
        let errors = self.stderr.lines().filter(|line| line.starts_with("Error: ")).count();
        assert!(
            self.code == Some(1) && errors == 1 && self.stderr.contains(text),
            "expected one error with {text:?}: {self:#?}"
        );
        self.stdout
    }
}

/// SQL in, text out.
pub trait Sql {
    /// The cells of each row. NULL is `NULL`, and a time is like `2015-09-12T00:46:58.771Z`.
    fn cells(&self, sql: &str) -> Result<Vec<Vec<String>>, Error>;

    /// The rows of a statement that must succeed, with a space between cells.
    #[track_caller]
    fn rows(&self, sql: &str) -> Vec<String> {
        match self.cells(sql) {
            Ok(rows) => rows.iter().map(|cells| cells.join(" ")).collect(),
            Err(error) => panic!("{sql}\nfailed: {error}"),
        }
    }

    /// Asserts that a statement fails with a message that has `text`.
    #[track_caller]
    fn fails(&self, sql: &str, text: &str) {
        let result = self.cells(sql).map_err(|error| error.to_string());
        assert!(
            result.as_ref().is_err_and(|message| message.contains(text)),
            "{sql}\nexpected {text:?}: {result:?}"
        );
    }
}

impl Sql for Session {
    fn cells(&self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        cells_of(self.execute(sql)?)
    }
}

/// Reads an answer to its end, as [`Sql::cells`] describes.
pub fn cells_of(answer: Answer<'_>) -> Result<Vec<Vec<String>>, Error> {
    let batches: Vec<RecordBatch> = answer.collect::<Result<_, _>>()?;
    let rows = batches.iter().flat_map(|batch| {
        (0..batch.num_rows()).map(|row| batch.columns().iter().map(|array| cell(array, row)).collect())
    });
    Ok(rows.collect())
}

fn cell(array: &dyn Array, row: usize) -> String {
    if array.logical_nulls().is_some_and(|nulls| nulls.is_null(row)) {
        return "NULL".into();
    }
    let DataType::Timestamp(_, zone) = array.data_type() else {
        return array_value_to_string(array, row).unwrap();
    };
    let micros = cast(&array.slice(row, 1), &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()));
    let micros = micros.unwrap().as_primitive::<TimestampMicrosecondType>().value(0);
    let digits =
        if micros % 1000 == 0 { chrono::SecondsFormat::Millis } else { chrono::SecondsFormat::Micros };
    chrono::DateTime::from_timestamp_micros(micros).unwrap().to_rfc3339_opts(digits, true)
}
