//! delta-rs, as the judge of what lakesh writes and as another writer of its tables.

use std::error::Error;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use datafusion::prelude::SessionContext;
use deltalake_core::DeltaTable;
use deltalake_core::delta_datafusion::DeltaCdfTableProvider;
use lakesh::Session;
use lakesh::arrow::array::{ArrayRef, RecordBatch};
use lakesh::arrow::compute::cast;
use lakesh::arrow::datatypes::DataType;
use lakesh::arrow::util::display::array_value_to_string;
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn wait<T>(work: impl IntoFuture<Output = T>) -> T {
    RUNTIME.block_on(work.into_future())
}

pub fn open(table: &Path) -> DeltaTable {
    wait(deltalake_core::open_table(url::Url::from_directory_path(table).unwrap())).unwrap()
}

/// The [`lines`] of one version, or of the latest.
pub fn scan(table: &Path, version: Option<u64>) -> Vec<String> {
    try_scan(table, version).unwrap()
}

pub fn try_scan(table: &Path, version: Option<u64>) -> Result<Vec<String>, Box<dyn Error>> {
    let url = url::Url::from_directory_path(table).unwrap();
    let table = match version {
        Some(version) => wait(deltalake_core::open_table_with_version(url, version))?,
        None => wait(deltalake_core::open_table(url))?,
    };
    wait(async {
        let context = SessionContext::new();
        table.update_datafusion_session(&context.state())?;
        Ok(lines(&context.read_table(table.table_provider().await?)?.collect().await?))
    })
}

/// The [`lines`] of one version's change feed, with the columns of that version.
pub fn try_changes(table: &Path, version: u64) -> Result<Vec<String>, Box<dyn Error>> {
    let url = url::Url::from_directory_path(table).unwrap();
    wait(async {
        let table = deltalake_core::open_table_with_version(url, version).await?;
        let context = SessionContext::new();
        table.update_datafusion_session(&context.state())?;
        let changes = table.scan_cdf().with_starting_version(version).with_ending_version(version);
        Ok(lines(&context.read_table(Arc::new(DeltaCdfTableProvider::try_new(changes)?))?.collect().await?))
    })
}

/// The [`lines`] of a query that lakesh runs.
#[track_caller]
pub fn ours(session: &Session, sql: &str) -> Vec<String> {
    match try_ours(session, sql) {
        Ok(lines) => lines,
        Err(error) => panic!("{sql}\nfailed: {error}"),
    }
}

pub fn try_ours(session: &Session, sql: &str) -> Result<Vec<String>, lakesh::Error> {
    Ok(lines(&session.execute(sql)?.collect::<Result<Vec<_>, _>>()?))
}

/// Each row as `name=value name=value`, sorted. A time is in microseconds, and NULL is nothing.
pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let plain = |array: &ArrayRef| match array.data_type() {
        DataType::Timestamp(..) => cast(array, &DataType::Int64).unwrap(),
        _ => array.clone(),
    };
    let mut lines = Vec::new();
    for batch in batches {
        let columns: Vec<_> =
            batch.schema_ref().fields().iter().zip(batch.columns().iter().map(plain)).collect();
        lines.extend((0..batch.num_rows()).map(|row| {
            let cells = columns.iter().map(|(field, array)| {
                format!("{}={}", field.name(), array_value_to_string(array, row).unwrap())
            });
            cells.collect::<Vec<_>>().join(" ")
        }));
    }
    lines.sort();
    lines
}
