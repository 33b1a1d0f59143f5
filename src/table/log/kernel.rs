//! What lakesh leaves to delta-rs and the Delta kernel: replaying a log through checkpoints of
//! every kind, writing checkpoints, and decoding deletion vectors.

use std::sync::Arc;

use bytes::Bytes;
use delta_kernel::actions::deletion_vector::DeletionVectorDescriptor as KernelVector;
use delta_kernel::actions::get_commit_schema;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use deltalake_core::DeltaTableError;
use deltalake_core::kernel::{DeletionVectorDescriptor, StorageType};
use deltalake_core::logstore::{LogStoreRef, StorageConfig, default_logstore};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use roaring::RoaringBitmap;
use url::Url;

use super::{Action, Add, Metadata, Version, file_batch, read_patiently};
use crate::error::{Error, Result, damaged};
use crate::storage::{Folder, Guard, Guarded};
use crate::table::features::{self, Protocol};

/// One version of a table, as its log gives it.
pub struct Replayed {
    pub version: Version,
    pub metadata: Metadata,
    pub protocol: Protocol,
    pub files: Vec<Add>,
}

fn log_store(folder: &Folder) -> Result<LogStoreRef> {
    let prefix = Path::from_url_path(folder.url().path()).map_err(object_store::Error::from)?;
    let store = Guarded::around(folder.store(), WholeCommits(folder.clone()));
    let prefixed = Arc::new(PrefixStore::new(store.clone(), prefix));
    Ok(default_logstore(prefixed, store, folder.url(), &StorageConfig::default()))
}

/// Keeps a commit that is cut short from the kernel, which would take what is left of it.
#[derive(Debug)]
struct WholeCommits(Folder);

impl WholeCommits {
    fn path_in_table(path: &Path) -> Option<&str> {
        let within = &path.as_ref()[path.as_ref().rfind(super::FOLDER)?..];
        (Version::of_log_file(within)?.1 == ".json").then_some(within)
    }
}

impl Guard for WholeCommits {
    fn vets(&self, path: &Path) -> bool {
        Self::path_in_table(path).is_some()
    }

    fn vet(&self, path: &Path, bytes: &[u8]) -> Result<()> {
        super::check_whole(bytes).map_err(|cause| {
            super::damaged_commit(&self.0, Self::path_in_table(path).unwrap_or_default(), cause)
        })
    }
}

/// Replays the log up to `version`, or to its end. `None` if there is no log.
pub async fn replay(folder: &Folder, version: Option<Version>) -> Result<Option<Replayed>> {
    if folder.is_absent() {
        return Ok(None);
    }
    read_patiently(folder, || replay_once(folder, version)).await.map_err(features::reworded)
}

async fn replay_once(folder: &Folder, version: Option<Version>) -> Result<Option<Replayed>> {
    let store = log_store(folder)?;
    let snapshot = match deltalake_core::kernel::Snapshot::try_new(&store, version.map(|v| v.0)).await {
        Err(DeltaTableError::NotATable(_)) => return Ok(None),
        loaded => loaded?,
    };
    let mut files = Vec::new();
    let mut batches = snapshot.files(&store, None);
    while let Some(batch) = batches.try_next().await? {
        files.extend(file_batch::adds(batch)?);
    }
    Ok(Some(Replayed {
        version: Version(snapshot.version()),
        metadata: serde_json::from_value(serde_json::to_value(snapshot.metadata())?)?,
        protocol: serde_json::from_value(serde_json::to_value(snapshot.protocol())?)?,
        files,
    }))
}

/// Runs one of the kernel's blocking calls.
async fn with_engine<T: Send + 'static>(
    folder: &Folder,
    call: impl FnOnce(&dyn delta_kernel::Engine, &Url) -> Result<T> + Send + 'static,
) -> Result<T> {
    let engine = log_store(folder)?.engine(None);
    let url = folder.url().clone();
    tokio::task::spawn_blocking(move || call(engine.as_ref(), &url)).await?
}

/// As [`with_engine`], for a call that reads the log.
async fn with_log<T: Send + 'static>(
    folder: &Folder,
    call: impl FnOnce(&dyn delta_kernel::Engine, &Url) -> Result<T> + Copy + Send + 'static,
) -> Result<T> {
    read_patiently(folder, move || with_engine(folder, call)).await
}

pub async fn write_checkpoint(folder: &Folder, version: Version) -> Result<()> {
    with_log(folder, move |engine, url| checkpoint_with(engine, url, version)).await
}

fn checkpoint_with(engine: &dyn delta_kernel::Engine, table: &Url, version: Version) -> Result<()> {
    let snapshot = delta_kernel::Snapshot::builder_for(table).at_version(version.0).build(engine)?;
    snapshot.checkpoint(engine, None)?;
    Ok(())
}

/// An empty store, and its address.
fn memory_store() -> Result<(Arc<InMemory>, Url)> {
    Ok((Arc::new(InMemory::new()), Url::parse("memory:///").map_err(|cause| damaged!("{cause}"))?))
}

fn engine_on(store: &Arc<InMemory>, root: &Url) -> Arc<dyn delta_kernel::Engine> {
    default_logstore(store.clone(), store.clone(), root, &StorageConfig::default()).engine(None)
}

/// The bytes of a checkpoint of `version` that holds `state`.
///
/// The kernel checkpoints only a log, so it is given one in memory. A checkpoint may tell its own
/// version, so the state is first checkpointed as version 0, and that serves as the version before.
pub async fn encode_checkpoint(state: Vec<Action>, version: Version) -> Result<Bytes> {
    let (store, root) = memory_store()?;
    let checkpoint = async |version: Version, commit: Bytes| {
        store.put(&version.commit_path().into(), commit.into()).await?;
        let engine = engine_on(&store, &root);
        let root = root.clone();
        tokio::task::spawn_blocking(move || checkpoint_with(engine.as_ref(), &root, version)).await??;
        Ok::<_, Error>(store.get(&version.checkpoint_path().into()).await?.bytes().await?)
    };
    let first = checkpoint(Version::FIRST, super::encode(state)?).await?;
    let Some(before) = version.0.checked_sub(1).map(Version) else { return Ok(first) };
    store.put(&before.checkpoint_path().into(), first.into()).await?;
    store.delete(&super::checkpoint::HINT.into()).await?;
    checkpoint(version, Bytes::from_static(b"{\"commitInfo\":{}}\n")).await
}

/// The actions of some `kinds` that a replay of `version` meets, newest first. The kinds are among
/// `remove`, `txn` and `domainMetadata`.
pub async fn actions_of(
    folder: &Folder,
    version: Version,
    kinds: &'static [&'static str],
) -> Result<Vec<Action>> {
    with_log(folder, move |engine, url| {
        let snapshot = delta_kernel::Snapshot::builder_for(url).at_version(version.0).build(engine)?;
        let schema = get_commit_schema().project(kinds)?;
        let mut actions = Vec::new();
        for batch in snapshot.log_segment().read_actions(engine, schema)? {
            let data = ArrowEngineData::try_from_engine_data(batch?.actions)?;
            actions.extend(file_batch::others(data.record_batch())?);
        }
        Ok(actions)
    })
    .await
}

/// The positions of the rows that a deletion vector hides.
pub async fn read_deletion_vector(
    folder: &Folder,
    vector: &DeletionVectorDescriptor,
) -> Result<RoaringBitmap> {
    let mut vector = vector.clone();
    let (held, root) = memory_store()?;
    // The kernel looks for the file under a wrong name if its URL has an escape, so it is handed the bytes.
    if let Some(path) = deletion_vector_path(folder, &vector) {
        let bytes = folder.get(&path).await?.ok_or_else(|| damaged!("it is missing"))?;
        held.put(&"vector".into(), bytes.into()).await?;
        (vector.storage_type, vector.path_or_inline_dv) =
            (StorageType::AbsolutePath, format!("{root}vector"));
    }
    let vector = KernelVector::try_from(vector)?;
    let engine = engine_on(&held, &root);
    let narrow = |row| u32::try_from(row).map_err(|_| damaged!("it names row {row}, which no segment has"));
    let decoding = tokio::task::spawn_blocking(move || vector.read(engine.storage_handler(), &root));
    let rows = decoding
        .await
        .map_err(|_| damaged!("it is malformed"))?
        .map_err(|_| damaged!("it is cut short or corrupt"))?;
    rows.iter().map(narrow).collect()
}

/// The file that holds a deletion vector, unless the vector is inline in the log.
pub fn deletion_vector_path(folder: &Folder, vector: &DeletionVectorDescriptor) -> Option<String> {
    let url = KernelVector::try_from(vector.clone()).ok()?.absolute_path(folder.url()).ok()??;
    let path = url.as_str().strip_prefix(folder.url().as_str()).unwrap_or(url.as_str());
    Some(percent_encoding::percent_decode_str(path).decode_utf8_lossy().into_owned())
}
