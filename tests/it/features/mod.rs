//! Delta's table features. The tables are built from the protocol's text, and other readers judge the result.

mod clustering;
mod column_rules;
mod mapping;
mod neighbours;
mod protocol;
mod row_tracking;
mod variants;
mod widening;

use std::ops::Deref;
use std::path::PathBuf;

use lakesh::Error;
use lakesh::arrow::array::RecordBatch;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use serde_json::{Value, json};

use crate::support::{Scratch, Sql};
use crate::{delta_rs, kernel};

/// The table `t` of a scratch lake. Each statement runs in a session of its own, and so sees only the log.
pub struct Table(Scratch);

impl Deref for Table {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.0
    }
}

impl Sql for Table {
    fn cells(&self, sql: &str) -> Result<Vec<Vec<String>>, Error> {
        self.session().cells(&self.expand(sql))
    }
}

impl Table {
    /// What `statements` make.
    fn made_by(statements: &str) -> Self {
        let table = Self(Scratch::new());
        table.csv(&table.expand(statements));
        table
    }

    /// An empty table of another tool's. A column is `[name, type]` or `[name, type, metadata]`.
    fn foreign(features: &[&str], columns: Value, partitions: &[&str], properties: Value) -> Self {
        let field = |column: &Value| {
            let metadata = column.get(2).cloned().unwrap_or(json!({}));
            json!({"name": column[0], "type": column[1], "nullable": true, "metadata": metadata})
        };
        let fields: Vec<Value> = columns.as_array().unwrap().iter().map(field).collect();
        let for_readers = ["columnMapping", "variant", "deletionVectors", "typeWidening", "catalog", "geo"];
        let readers =
            Vec::from_iter(features.iter().filter(|name| for_readers.iter().any(|it| name.starts_with(it))));
        let mut protocol = json!({"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": features});
        if !readers.is_empty() {
            protocol["minReaderVersion"] = 3.into();
            protocol["readerFeatures"] = json!(readers);
        }
        let metadata = json!({
            "id": "a-table", "format": {"provider": "parquet", "options": {}}, "partitionColumns": partitions,
            "schemaString": json!({"type": "struct", "fields": fields}).to_string(), "configuration": properties,
        });
        let table = Self(Scratch::new());
        let info = json!({"commitInfo": {"engineInfo": "Apache-Spark/4.0.0", "inCommitTimestamp": 1}});
        table.commit(&[info, json!({"protocol": protocol}), json!({"metaData": metadata})]);
        table
    }

    fn folder(&self) -> PathBuf {
        self.path("lake/t")
    }

    fn commits(&self) -> Vec<PathBuf> {
        self.files("lake/t/_delta_log", ".json")
    }

    /// Commits as another tool would.
    fn commit(&self, actions: &[Value]) {
        let number = |path: &PathBuf| path.file_stem().unwrap().to_str().unwrap().parse::<u64>().unwrap();
        let version = self.commits().last().map_or(0, |last| number(last) + 1);
        let lines: Vec<String> = actions.iter().map(|action| format!("{action}\n")).collect();
        self.write(&format!("lake/t/_delta_log/{version:020}.json"), lines.concat());
    }

    /// Writes a data file, and returns the action that adds it.
    fn file(&self, name: &str, rows: &RecordBatch) -> Value {
        let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
        writer.write(rows).unwrap();
        let bytes = writer.into_inner().unwrap();
        self.write(&format!("lake/t/{name}"), &bytes);
        let stats = json!({"numRecords": rows.num_rows()}).to_string();
        json!({"add": {"path": name, "partitionValues": {}, "size": bytes.len(), "modificationTime": 1, "dataChange": true, "stats": stats}})
    }

    /// The actions of one kind in the last commit.
    fn last(&self, kind: &str) -> Vec<Value> {
        actions_in(self.commits().last().unwrap(), kind)
    }

    /// The newest action of a kind in any commit.
    fn newest(&self, kind: &str) -> Value {
        self.commits().iter().rev().find_map(|commit| actions_in(commit, kind).pop()).unwrap()
    }

    /// The table's columns, as its schema has them.
    fn fields(&self) -> Value {
        parsed(&self.newest("metaData")["schemaString"])["fields"].take()
    }

    /// The reader of the file that an action names.
    fn open(&self, action: &Value) -> ParquetRecordBatchReaderBuilder<std::fs::File> {
        let path =
            percent_encoding::percent_decode_str(action["path"].as_str().unwrap()).decode_utf8().unwrap();
        ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(self.folder().join(&*path)).unwrap())
            .unwrap()
    }

    /// The paths of the leaf columns of that file.
    fn leaves(&self, action: &Value) -> Vec<String> {
        self.open(action).parquet_schema().columns().iter().map(|leaf| leaf.path().string()).collect()
    }

    /// The warnings of a statement that must succeed.
    fn warnings(&self, sql: &str) -> String {
        let session = self.session();
        session.rows(sql);
        session.take_warnings().join("\n")
    }

    /// Asserts that lakesh and the kernel read the same rows, and returns them.
    #[track_caller]
    fn agreed(&self) -> Vec<String> {
        let ours = delta_rs::ours(&self.session(), "SELECT * FROM t");
        assert_eq!(kernel::scan(&self.folder()), ours);
        ours
    }
}

fn actions_in(commit: &PathBuf, kind: &str) -> Vec<Value> {
    let text = std::fs::read_to_string(commit).unwrap();
    text.lines().filter_map(|line| line.parse::<Value>().unwrap().get(kind).cloned()).collect()
}

/// The JSON that a string of the log holds.
fn parsed(text: &Value) -> Value {
    text.as_str().unwrap().parse().unwrap()
}

/// Each kind of write, on a table that has at least the columns `id` and `who`. They leave the ids 1, 3 and 5.
const EVERY_WRITE: &[&str] = &[
    "INSERT INTO t (id, who) VALUES (1, 'a'), (2, 'b'), (3, 'c'), (7, 'Zebulon'), (8, 'Yolanda')",
    "LOAD '$SCRATCH/rows.csv' INTO t",
    "UPDATE t SET who = 'x' WHERE id = 1",
    "DELETE FROM t WHERE id = 2",
    "MERGE INTO t USING (VALUES (3, 'y'), (4, NULL), (5, 'z')) s(id, who) ON t.id = s.id
     WHEN MATCHED AND s.who IS NULL THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *",
    "OPTIMIZE t",
    "MARK UNUSED t ALL",
    "ERASE FROM t WHERE who = 'Zebulon' KEEP HISTORY",
    "MARK USED t ALL",
    "INSERT OVERWRITE t (id, who) VALUES (9, 'i')",
    "RESTORE t TO VERSION AS OF $BEFORE_LAST",
    "INSERT OVERWRITE t (id, who) SELECT id, who FROM t",
    "KILL t ALL",
    "VACUUM t RETAIN 0 HOURS",
    "ERASE FROM t WHERE who = 'Yolanda'",
];

impl Table {
    /// Runs [`EVERY_WRITE`], and `check` after each.
    fn take_every_write(&self, mut check: impl FnMut(&str)) {
        self.write("rows.csv", "id,who\n4,d\n");
        for sql in EVERY_WRITE {
            let before_last = crate::erasure::witness::latest_version(self).saturating_sub(1);
            self.rows(&sql.replace("$BEFORE_LAST", &before_last.to_string()));
            check(sql);
        }
        assert_eq!(self.rows("SELECT id, who FROM t ORDER BY id"), ["1 x", "3 y", "5 z"]);
        assert_eq!(self.cells("CHECK TABLE t").unwrap()[0][0], "ok");
        for name in ["Zebulon", "Yolanda"] {
            assert_eq!(crate::erasure::witness::traces(self, name), [""; 0]);
        }
    }
}
