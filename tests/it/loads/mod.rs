//! `LOAD`, files as people save them, and Druid's specs.

mod arrow;
mod files;
mod headers;
mod hive;
mod keyed;
mod labels;
mod new_files;
mod parquet;
mod rules;
mod specs;
mod xlsx;

use lakesh::{Error, Session};

use crate::support::{Scratch, Sql};

struct Lake {
    scratch: Scratch,
    session: Session,
}

impl Lake {
    fn with(setup: &[&str]) -> Self {
        let scratch = Scratch::new();
        let lake = Self { session: scratch.session(), scratch };
        setup.iter().for_each(|sql| drop(lake.rows(sql)));
        lake
    }

    #[track_caller]
    fn rows(&self, sql: &str) -> Vec<String> {
        self.session.rows(sql)
    }

    /// Writes a file and runs `LOAD 'file' INTO rest`. Answers the status, then the total, loaded,
    /// filtered and unselected rows.
    fn try_load(&self, file: &str, content: impl AsRef<[u8]>, rest: &str) -> Result<String, Error> {
        let path = self.scratch.write(file, content);
        let row = self.session.cells(&format!("LOAD '{}' INTO {rest}", path.display()))?.remove(0);
        Ok(format!("{} {}", row[4], row[7..11].join(" ")))
    }

    #[track_caller]
    fn load(&self, file: &str, content: impl AsRef<[u8]>, rest: &str) -> String {
        self.try_load(file, content, rest).unwrap_or_else(|error| panic!("{rest}: {error}"))
    }

    #[track_caller]
    fn refuses(&self, file: &str, content: impl AsRef<[u8]>, rest: &str, cause: &str) {
        let message = self.try_load(file, content, rest).expect_err(rest).to_string();
        assert!(message.contains(cause) && message.contains("Nothing was committed"), "{message}");
    }

    /// The rows of a statement in which `$SCRATCH` stands for the folder of the files.
    #[track_caller]
    fn query(&self, sql: &str) -> Vec<String> {
        self.rows(&self.scratch.expand(sql))
    }

    fn types(&self, table: &str) -> String {
        let columns = self.session.cells(&format!("DESCRIBE {table}")).unwrap();
        columns.iter().map(|column| column[..2].join(" ")).collect::<Vec<_>>().join(", ")
    }

    fn warnings(&self) -> String {
        self.session.take_warnings().join("\n")
    }
}
