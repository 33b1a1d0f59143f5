//! Evens out the providers' clients, for lakesh's own calls and for those of the Delta kernel.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMode,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use super::client::Client;
use super::delete::Deleter;
use super::download;
use super::wording::Wording;

/// The most that S3 takes in a request. Azure's client splits them further.
const DELETES_PER_BATCH: usize = 1000;

#[derive(Debug)]
pub struct Adapter {
    inner: Arc<dyn ObjectStore>,
    wording: Wording,
    deleter: Arc<Deleter>,
    lists_from_offset: bool,
}

impl Adapter {
    pub fn new(client: Client, wording: Wording) -> Self {
        let deleter = Arc::new(Deleter::new(client.store.clone(), client.single_delete));
        Self { inner: client.store, wording, deleter, lists_from_offset: client.lists_from_offset }
    }
}

#[async_trait]
impl ObjectStore for Adapter {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let mode = options.mode.clone();
        // Azure has two answers for each condition that fails.
        match (mode, self.inner.put_opts(path, payload, options).await) {
            (PutMode::Create, Err(Error::Precondition { path, source })) => {
                Err(Error::AlreadyExists { path, source })
            }
            (PutMode::Update(_), Err(Error::NotFound { path, source })) => {
                Err(Error::Precondition { path, source })
            }
            (_, result) => result,
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let has_body = !options.head;
        let result = self.inner.get_opts(path, options).await?;
        Ok(if has_body {
            download::resumable(result, self.inner.clone(), self.wording.clone())
        } else {
            result
        })
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let deleter = self.deleter.clone();
        let delete = move |keys| {
            let deleter = deleter.clone();
            async move { Ok(futures::stream::iter(deleter.delete(keys).await)) }
        };
        let batches = paths.try_chunks(DELETES_PER_BATCH).map_err(|failure| failure.1);
        batches.and_then(delete).try_flatten().boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        if self.lists_from_offset {
            return self.inner.list_with_offset(prefix, offset);
        }
        let offset = offset.clone();
        self.inner.list(prefix).try_filter(move |file| std::future::ready(file.location > offset)).boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

impl fmt::Display for Adapter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
