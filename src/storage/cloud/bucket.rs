//! A bucket of any provider: its store, the test of its conditional puts, and uploads in parts.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error as StoreError, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use tokio::sync::OnceCell;

use super::adapter::Adapter;
use super::wording::Wording;
use super::{BucketName, Variables, azure, google, s3};
use crate::error::{Error, ErrorKind, Result, bail};
use crate::storage::guarded::{Guard, Guarded};

/// S3 and Google take up to 10,000 parts, of at least 5 MiB but for the last. Azure allows more.
const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;

#[derive(Debug)]
pub struct Bucket {
    wording: Wording,
    pub store: Arc<dyn ObjectStore>,
    honours_conditions: OnceCell<bool>,
}

impl Bucket {
    /// Checks the settings, and makes no request yet.
    pub fn connect(
        name: &BucketName,
        variables: &Variables,
        wrap: impl Fn(Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore>,
    ) -> Result<Self> {
        let client = match name {
            BucketName::S3(bucket) => s3::connect(bucket, variables),
            BucketName::Azure { account, container } => azure::connect(account, container, variables),
            BucketName::Google(bucket) => google::connect(bucket, variables),
        };
        let bucket = name.in_words();
        let client = client
            .map_err(|cause| cause.context(format!("cannot use the {bucket}")).of_kind(ErrorKind::Storage))?;
        let wording = Wording {
            bucket,
            endpoint: client.endpoint.clone(),
            endpoint_variable: client.endpoint_variable,
            advise_on_denial: client.advise_on_denial,
            advice_on_redirect: client.advice_on_redirect,
        };
        let adapter = Arc::new(Adapter::new(client, wording.clone()));
        let store = wrap(Guarded::around(adapter, wording.clone()));
        Ok(Self { store, wording, honours_conditions: OnceCell::new() })
    }

    /// Refuses a store on which two writers could both win a commit. It is tried once, by creating
    /// the scratch file `probe` over itself.
    pub async fn check_conditions(&self, probe: &Path) -> Result<()> {
        let test = async || {
            self.store.put(probe, PutPayload::new()).await?;
            let create = || self.store.put_opts(probe, PutPayload::new(), PutMode::Create.into());
            let mut again = create().await;
            // An `ERASE` or a `VACUUM` may have taken the file for an orphan just then.
            if again.is_ok() {
                again = create().await;
            }
            self.store.delete(probe).await.ok();
            match again {
                Err(StoreError::AlreadyExists { .. }) => Ok(true),
                Ok(_) | Err(StoreError::NotSupported { .. }) => Ok(false),
                Err(error) => Err(error),
            }
        };
        if !*self.honours_conditions.get_or_try_init(test).await? {
            bail!(
                "the store of the {} ignores conditional puts, so one commit could overwrite another. It can be read; to write, upgrade it or use another",
                self.wording.bucket
            );
        }
        Ok(())
    }

    /// Writes an object, in parts if it is large. It appears whole or not at all, and if the last
    /// request gets no clear answer the outcome is unknown.
    pub async fn upload(
        &self,
        key: &Path,
        size: u64,
        mut read: impl FnMut(Range<u64>) -> Result<Bytes>,
    ) -> Result<()> {
        let unanswered = |error: StoreError| match error {
            StoreError::PermissionDenied { .. } => Error::from(error),
            _ => Error::from(error).of_kind(ErrorKind::OutcomeUnknown),
        };
        if size <= 2 * PART_BYTES {
            return self.store.put(key, read(0..size)?.into()).await.map(drop).map_err(unanswered);
        }
        let mut upload = self.store.put_multipart(key).await?;
        let step = PART_BYTES.max(size.div_ceil(MAX_PARTS));
        let parts = futures::stream::iter((0..size).step_by(step as usize)).map(|start| {
            let part = read(start..size.min(start + step)).map(|bytes| upload.put_part(bytes.into()));
            async { Ok::<_, Error>(part?.await.map_err(|error| self.wording.explain(error))?) }
        });
        let mut result = parts.buffer_unordered(PARTS_AT_ONCE).try_collect::<()>().await;
        if result.is_ok() {
            result =
                upload.complete().await.map(drop).map_err(|error| unanswered(self.wording.explain(error)));
        }
        if result.is_err() {
            // S3 and Google would bill the parts for ever.
            upload.abort().await.ok();
        }
        result
    }
}
