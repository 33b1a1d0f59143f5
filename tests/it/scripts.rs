//! Runs every sqllogictest script in `tests/scripts`, each on a lake of its own.
//!
//! `SCRIPT=names cargo test scripts` runs only those whose file name has that word.
//!
//! `UPDATE_SCRIPTS=1 cargo test scripts` rewrites each record that fails with what lakesh now
//! answers; review the diff as you would code. Comments stay, and so do the error patterns and the
//! results with `<slt:ignore>` that still match.
//!
//! In a script:
//!
//! - The letters after `query` are the types of its columns, and are checked:
//!
//!   | Letter | Type | Letter | Type |
//!   |---|---|---|---|
//!   | `I` | any integer, signed or not | `D` | `DATE` |
//!   | `R` | `FLOAT` or `DOUBLE` | `P` | `TIMESTAMP`, a point in time |
//!   | `N` | `DECIMAL` | `L` | `TIMESTAMP_NTZ`, a local time |
//!   | `T` | `STRING` | `V` | an interval or a duration |
//!   | `B` | `BOOLEAN` | `?` | any other: nested, binary, `TIME`, a bare NULL |
//!
//! - `$SCRATCH` is a folder of its own, `$LAKE` is the lake, and `$DATA` is `tests/data`.
//! - The text after `statement error` or `query error` is a regular expression for the message.
//! - The empty string prints as `(empty)`, and `<slt:ignore>` in a result matches any text.
//! - The query `\names QUERY` answers one row, the names of the columns.
//! - The query `\warnings` answers the warnings of the statement before it.
//! - The statement `\reopen` starts a new session on the same lake.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lakesh::arrow::datatypes::DataType;
use lakesh::{Error, ErrorKind, Session};
use sqllogictest::{
    ColumnType, DB, DBOutput, MakeConnection, Record, Runner, default_normalizer, default_validator,
    strict_column_validator,
};

use crate::support::{Scratch, cells_of};

/// One of the letters after `query`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct TypeLetter(char);

impl TypeLetter {
    const TEXT: Self = Self('T');

    fn of(data_type: &DataType) -> Self {
        Self(match data_type {
            DataType::Dictionary(_, values) => return Self::of(values),
            DataType::Boolean => 'B',
            DataType::Date32 | DataType::Date64 => 'D',
            DataType::Timestamp(_, Some(_)) => 'P',
            DataType::Timestamp(_, None) => 'L',
            DataType::Interval(_) | DataType::Duration(_) => 'V',
            other if other.is_integer() => 'I',
            other if other.is_floating() => 'R',
            other if other.is_numeric() => 'N',
            other if other.is_string() => 'T',
            _ => '?',
        })
    }
}

impl ColumnType for TypeLetter {
    /// An unknown letter matches no column, so it fails its own record and can be regenerated.
    fn from_char(letter: char) -> Option<Self> {
        Some(Self(letter))
    }

    fn to_char(&self) -> char {
        self.0
    }
}

struct Connection {
    session: Session,
    scratch: Arc<Scratch>,
}

impl Connection {
    /// The types of the columns, and the cells of each row.
    fn answer(&mut self, sql: &str) -> Result<(Vec<TypeLetter>, Vec<Vec<String>>), Error> {
        match sql.split_once(char::is_whitespace).unwrap_or((sql, "")) {
            ("\\names", query) => {
                let Some(schema) = self.session.execute(query)?.schema() else {
                    return Ok(Default::default());
                };
                let names: Vec<String> = schema.fields().iter().map(|field| field.name().clone()).collect();
                Ok((vec![TypeLetter::TEXT; names.len()], vec![names]))
            }
            ("\\warnings", "") => {
                // A script must hold both on a disk and in a bucket.
                let is_of_bucket = |warning: &String| warning.starts_with("a bucket's own versioning");
                let warnings = self.session.take_warnings().into_iter().filter(|it| !is_of_bucket(it));
                let rows = warnings.map(|warning| vec![warning]);
                Ok((vec![TypeLetter::TEXT], rows.collect()))
            }
            ("\\reopen", "") => {
                self.session = self.scratch.session();
                Ok(Default::default())
            }
            _ => {
                let answer = self.session.execute(sql)?;
                let schema = answer.schema();
                let fields = schema.iter().flat_map(|schema| schema.fields());
                let types = fields.map(|field| TypeLetter::of(field.data_type())).collect();
                Ok((types, cells_of(answer)?))
            }
        }
    }

    /// Puts `$LAKE` and `$SCRATCH` in place of the paths that differ from run to run.
    fn without_paths(&self, text: &str) -> String {
        text.replace(&self.scratch.lake(), "$LAKE").replace(self.scratch.root().to_str().unwrap(), "$SCRATCH")
    }
}

impl DB for Connection {
    type Error = io::Error;
    type ColumnType = TypeLetter;

    fn run(&mut self, sql: &str) -> io::Result<DBOutput<TypeLetter>> {
        let sql = self.scratch.expand(sql);
        let (types, mut rows) = self.answer(&sql).map_err(|error| {
            // A fault must not pass for the error that a script expects.
            assert_ne!(error.kind(), ErrorKind::Internal, "{sql}: {error}");
            io::Error::other(self.without_paths(&error.to_string()))
        })?;
        for cell in rows.iter_mut().flatten() {
            *cell = if cell.is_empty() { "(empty)".into() } else { self.without_paths(cell) };
        }
        Ok(DBOutput::Rows { types, rows })
    }
}

fn runner_on(scratch: Scratch) -> Runner<Connection, impl MakeConnection<Conn = Connection>> {
    let scratch = Arc::new(scratch);
    let mut runner = Runner::new(move || {
        std::future::ready(Ok(Connection { session: scratch.session(), scratch: scratch.clone() }))
    });
    runner.with_column_validator(strict_column_validator);
    runner
}

/// Runs a script to its end, and describes each record that failed.
fn failures_of(script: &Path, scratch: Scratch) -> Vec<String> {
    let records: Vec<Record<TypeLetter>> = match sqllogictest::parse_file(script) {
        Ok(records) => records,
        Err(error) => return vec![error.to_string()],
    };
    let mut runner = runner_on(scratch);
    let errors = records.into_iter().filter_map(|record| runner.run(record).err());
    errors.map(|error| error.display(false).to_string()).collect()
}

/// Rewrites a script with the answers that lakesh gives.
fn update(script: &Path) {
    // The crate leaves a temporary file beside the script if a record panics, so it gets a copy.
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join(script.file_name().unwrap());
    std::fs::copy(script, &copy).unwrap();
    let mut runner = runner_on(Scratch::new());
    let update =
        runner.update_test_file(&copy, " ", default_validator, default_normalizer, strict_column_validator);
    // The session waits with the executor of `futures`, which cannot be nested in itself.
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(update).unwrap();
    std::fs::copy(copy, script).unwrap();
}

#[test]
fn an_update_mends_what_fails_and_keeps_the_rest() {
    let kept = "# A comment.\nquery TI\nSELECT 'a', 12\n----\na <slt:ignore>\n\nquery error no.*such\nSELECT nonesuch\n\n";
    let scratch = Scratch::new();
    let stale = "query I\nSELECT 1.5\n----\n1.5\n\nquery I\nSELECT 2\n----\n3\n";
    let script = scratch.write("a.slt", format!("{kept}{stale}"));
    assert_eq!(failures_of(&script, Scratch::new()).len(), 2);
    update(&script);
    let mended = "query R\nSELECT 1.5\n----\n1.5\n\nquery I\nSELECT 2\n----\n2\n";
    assert_eq!(std::fs::read_to_string(script).unwrap(), format!("{kept}{mended}"));
}

#[test]
fn every_script_holds() {
    if std::env::var_os("UPDATE_SCRIPTS").is_some() {
        let failing = |script: &&PathBuf| !failures_of(script, Scratch::new()).is_empty();
        chosen_scripts().iter().filter(failing).for_each(|script| update(script));
    }
    run_all(Scratch::new);
}

fn chosen_scripts() -> Vec<PathBuf> {
    let wanted = std::env::var("SCRIPT").unwrap_or_default();
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scripts")).unwrap();
    let mut scripts: Vec<PathBuf> = folder.map(|entry| entry.unwrap().path()).collect();
    scripts.retain(|path| {
        path.file_name()
            .unwrap()
            .to_str()
            .is_some_and(|name| name.ends_with(".slt") && name.contains(&wanted))
    });
    scripts.sort();
    assert!(!scripts.is_empty(), "no script's name has {wanted:?}");
    scripts
}

pub fn run_all(scratch: fn() -> Scratch) {
    let scripts = chosen_scripts();
    let failures: Vec<String> = std::thread::scope(|scope| {
        let runs: Vec<_> = scripts
            .iter()
            .map(|script| (script, scope.spawn(move || failures_of(script, scratch()))))
            .collect();
        runs.into_iter()
            .flat_map(|(script, run)| {
                run.join().unwrap_or_else(|_| vec![format!("{} panicked", script.display())])
            })
            .collect()
    });
    assert!(failures.is_empty(), "{} records failed:\n\n{}", failures.len(), failures.join("\n"));
}
