//! Runs every sqllogictest script in `tests/scripts`, each on a lake of its own.
//!
//! `SCRIPT=names cargo test scripts` runs only those whose file name has that word. In a script:
//!
//! - `$SCRATCH` is a folder of its own, `$LAKE` is the lake, and `$DATA` is `tests/data`.
//! - The text after `statement error` or `query error` is a regular expression for the message.
//! - The empty string prints as `(empty)`, and `<slt:ignore>` in a result matches any text.
//! - The query `\names QUERY` answers one row, the names of the columns.
//! - The query `\warnings` answers the warnings of the statement before it.
//! - The statement `\reopen` starts a new session on the same lake.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use lakesh::{Error, ErrorKind, Session};
use sqllogictest::{DB, DBOutput, DefaultColumnType, Record, Runner};

use crate::support::{Scratch, Sql};

struct Connection {
    session: Session,
    scratch: Arc<Scratch>,
}

impl Connection {
    fn answer(&mut self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        match sql.split_once(char::is_whitespace).unwrap_or((sql, "")) {
            ("\\names", query) => {
                let schema = self.session.execute(query)?.schema();
                Ok(schema.iter().map(|it| it.fields().iter().map(|it| it.name().clone()).collect()).collect())
            }
            ("\\warnings", "") => Ok(self.session.take_warnings().into_iter().map(|it| vec![it]).collect()),
            ("\\reopen", "") => {
                self.session = self.scratch.session();
                Ok(Vec::new())
            }
            _ => self.session.cells(sql),
        }
    }
}

impl DB for Connection {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let scratch = self.scratch.root().to_str().unwrap().to_owned();
        let (lake, sql) = (self.scratch.lake(), self.scratch.expand(sql));
        let answer = self.answer(&sql);
        // A fault must not pass for the error that a script expects.
        let mut rows =
            answer.inspect_err(|error| assert_ne!(error.kind(), ErrorKind::Internal, "{sql}: {error}"))?;
        for cell in rows.iter_mut().flatten() {
            *cell = if cell.is_empty() {
                "(empty)".into()
            } else {
                cell.replace(&lake, "$LAKE").replace(&scratch, "$SCRATCH")
            };
        }
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)], rows })
    }
}

/// Runs a script to its end, and describes each record that failed.
fn failures_of(script: &Path, scratch: Scratch) -> Vec<String> {
    let records: Vec<Record<DefaultColumnType>> = match sqllogictest::parse_file(script) {
        Ok(records) => records,
        Err(error) => return vec![error.to_string()],
    };
    let scratch = Arc::new(scratch);
    let mut runner = Runner::new(|| {
        std::future::ready(Ok(Connection { session: scratch.session(), scratch: scratch.clone() }))
    });
    let errors = records.into_iter().filter_map(|record| runner.run(record).err());
    errors.map(|error| error.display(false).to_string()).collect()
}

#[test]
fn every_script_holds() {
    run_all(Scratch::new);
}

pub fn run_all(scratch: fn() -> Scratch) {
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
