//! An object store with a check around each call. It also holds for the calls that libraries make.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta,
    ObjectStore, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::error::Error;

pub trait Guard: fmt::Debug + Send + Sync + 'static {
    /// A path that is refused cannot be used, and is left out of listings.
    fn admit(&self, _: &Path) -> Result<(), Error> {
        Ok(())
    }

    /// Whether [`Self::vet`] must see this file when it is read whole.
    fn vets(&self, _: &Path) -> bool {
        false
    }

    fn vet(&self, _: &Path, _: &[u8]) -> Result<(), Error> {
        Ok(())
    }

    fn explain(&self, error: object_store::Error) -> object_store::Error {
        error
    }
}

#[derive(Debug)]
pub struct Guarded<G> {
    inner: Arc<dyn ObjectStore>,
    guard: Arc<G>,
}

impl<G: Guard> Guarded<G> {
    pub fn around(inner: Arc<dyn ObjectStore>, guard: G) -> Arc<dyn ObjectStore> {
        Arc::new(Self { inner, guard: Arc::new(guard) })
    }

    async fn call<T>(&self, path: Option<&Path>, call: impl Future<Output = Result<T>>) -> Result<T> {
        path.map_or(Ok(()), |path| self.guard.admit(path))?;
        call.await.map_err(|error| self.guard.explain(error))
    }

    fn listing(
        &self,
        prefix: Option<&Path>,
        files: BoxStream<'static, Result<ObjectMeta>>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        if let Some(Err(refusal)) = prefix.map(|prefix| self.guard.admit(prefix)) {
            return futures::stream::iter([Err(refusal.into())]).boxed();
        }
        let guard = self.guard.clone();
        let shown = move |file: Result<ObjectMeta>| match file {
            Ok(file) => guard.admit(&file.location).is_ok().then_some(Ok(file)),
            Err(error) => Some(Err(guard.explain(error))),
        };
        files.filter_map(move |file| std::future::ready(shown(file))).boxed()
    }
}

#[async_trait]
impl<G: Guard> ObjectStore for Guarded<G> {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.call(Some(path), self.inner.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.call(Some(path), self.inner.put_multipart_opts(path, options)).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let is_vetted = !options.head && options.range.is_none() && self.guard.vets(path);
        let result = self.call(Some(path), self.inner.get_opts(path, options)).await?;
        if !is_vetted {
            return Ok(result);
        }
        let (meta, range, attributes) =
            (result.meta.clone(), result.range.clone(), result.attributes.clone());
        let bytes = result.bytes().await?;
        self.guard.vet(path, &bytes)?;
        let payload = GetResultPayload::Stream(futures::stream::iter([Ok(bytes)]).boxed());
        Ok(GetResult { payload, meta, range, attributes })
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.call(Some(path), self.inner.get_ranges(path, ranges)).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let (before, after) = (self.guard.clone(), self.guard.clone());
        let admitted = paths.map(move |path| path.and_then(|path| Ok(before.admit(&path).map(|()| path)?)));
        self.inner.delete_stream(admitted.boxed()).map_err(move |error| after.explain(error)).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix, self.inner.list(prefix))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix, self.inner.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let mut listing = self.call(prefix, self.inner.list_with_delimiter(prefix)).await?;
        listing.common_prefixes.retain(|folder| self.guard.admit(folder).is_ok());
        listing.objects.retain(|file| self.guard.admit(&file.location).is_ok());
        Ok(listing)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.guard.admit(from)?;
        self.call(Some(to), self.inner.copy_opts(from, to, options)).await
    }
}

impl<G> fmt::Display for Guarded<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}
