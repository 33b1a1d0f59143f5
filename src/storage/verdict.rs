//! Writes that are commits. An error can come back after such a write has taken effect, so a
//! failed one is read back. Where that cannot tell, the error is an [`ErrorKind::OutcomeUnknown`].

use std::time::Duration;

use bytes::Bytes;
use object_store::{Error as StoreError, PutMode};

use super::Folder;
use crate::error::{Context, Error, ErrorKind, Result, damaged};

/// How often to ask again when a bucket says that another conditional put of the key is under way.
const CONFLICT_TRIES: u32 = 8;

impl Folder {
    /// Writes a file unless there is one. Of racing writers with different bytes, exactly one gets `true`.
    pub async fn put_new(&self, path: &str, bytes: Bytes) -> Result<bool> {
        let (key, doing) = (self.writable(path)?, || self.describe("write", path));
        if let Some(bucket) = self.bucket()? {
            let probe = self.writable(&format!(".{}.tmp", uuid::Uuid::new_v4()))?;
            bucket.check_conditions(&probe).await.context(|| format!("cannot write to {self}"))?;
        }
        for tries in 0..CONFLICT_TRIES {
            let failure =
                match self.store().put_opts(&key, bytes.clone().into(), PutMode::Create.into()).await {
                    Ok(_) => return Ok(true),
                    Err(StoreError::AlreadyExists { .. }) => None,
                    Err(denied @ StoreError::PermissionDenied { .. }) => return Err(denied).context(doing),
                    Err(error) => Some(Error::from(error).context(doing())),
                };
            match (self.get(path).await, failure) {
                (Ok(Some(found)), _) => return Ok(found == bytes),
                (Ok(None), Some(failure)) => return Err(self.not_seen(failure)),
                (Ok(None), None) if !self.is_remote() => return Ok(false),
                (Ok(None), None) => tokio::time::sleep(Duration::from_millis(10 << tries)).await,
                (Err(cause), failure) => {
                    return Err(failure.unwrap_or(cause).of_kind(ErrorKind::OutcomeUnknown));
                }
            }
        }
        Err(self.not_seen(damaged!("another write of it never finished").context(doing())))
    }

    /// Writes a file over any that is there or, with no bytes, deletes it.
    pub async fn set(&self, path: &str, bytes: Option<Bytes>) -> Result<()> {
        let result = match &bytes {
            Some(bytes) => self.put(path, bytes.clone()).await,
            None => self.delete(path).await.map(drop),
        };
        let Err(failure) = result else { return Ok(()) };
        match self.get(path).await {
            Ok(found) if found == bytes => Ok(()),
            Ok(_) => Err(self.not_seen(failure)),
            Err(_) => Err(failure.of_kind(ErrorKind::OutcomeUnknown)),
        }
    }

    /// A request that got no answer may still be on its way, and land later.
    fn not_seen(&self, failure: Error) -> Error {
        if self.is_remote() { failure.of_kind(ErrorKind::OutcomeUnknown) } else { failure }
    }
}
