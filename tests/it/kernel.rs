//! The Delta kernel, as the judge of tables with features that delta-rs does not read.

use std::path::Path;
use std::sync::Arc;

use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::schema::MetadataColumnSpec;
use delta_kernel::{Engine, Snapshot};
use deltalake_core::logstore::{StorageConfig, default_logstore};
use lakesh::arrow::array::RecordBatch;
use object_store::local::LocalFileSystem;
use serde_json::Value;
use url::Url;

use crate::delta_rs::{lines, wait};

fn open(table: &Path, version: Option<u64>) -> (Arc<dyn Engine>, Arc<Snapshot>) {
    let url = Url::from_directory_path(table).unwrap();
    let disk = Arc::new(LocalFileSystem::new());
    let engine =
        wait(async { default_logstore(disk.clone(), disk, &url, &StorageConfig::default()).engine(None) });
    let builder = version.into_iter().fold(Snapshot::builder_for(url), |builder, at| builder.at_version(at));
    let snapshot = builder.build(engine.as_ref()).unwrap();
    (engine, snapshot)
}

/// The rows of one version, or of the latest. With `row_ids`, the last column is `row_id`.
pub fn batches(table: &Path, version: Option<u64>, row_ids: bool) -> Vec<RecordBatch> {
    let (engine, snapshot) = open(table, version);
    let mut schema = snapshot.schema();
    if row_ids {
        schema = Arc::new(schema.add_metadata_column("row_id", MetadataColumnSpec::RowId).unwrap());
    }
    let scan = snapshot.scan_builder().with_schema(schema).build().unwrap();
    let batch = |data| ArrowEngineData::try_from_engine_data(data).unwrap().record_batch().clone();
    scan.execute(engine).unwrap().map(Result::unwrap).map(batch).collect()
}

/// The [`lines`] of the latest version.
pub fn scan(table: &Path) -> Vec<String> {
    lines(&batches(table, None, false))
}

/// The manifest of a version, found as `docs/format.md` says.
pub fn manifest(table: &Path, version: Option<u64>) -> Option<Value> {
    let (engine, snapshot) = open(table, version);
    let id = snapshot.get_app_id_version("lakesh.manifest", engine.as_ref()).unwrap()?;
    let path = table.join(format!("_lakesh/manifests/{:08x}.{:08x}.json", id >> 32, id as u32));
    Some(serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap())
}
