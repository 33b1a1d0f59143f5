//! A store that numbers its calls, and lets a test decide the fate of each.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use lakesh::Surroundings;
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

#[derive(Clone, Copy)]
pub enum Fate {
    Pass,
    Fail,
    /// It takes effect, and then reports an error.
    FailAfter,
    DiskFull,
}

pub struct Call {
    pub number: usize,
    pub is_commit: bool,
    pub is_put: bool,
    /// The file that it reads or writes whole.
    pub path: String,
}

type Decide = dyn Fn(Call) -> Fate + Send + Sync;

#[derive(Clone)]
struct Tap {
    inner: Arc<dyn ObjectStore>,
    calls: Arc<AtomicUsize>,
    decide: Arc<Decide>,
}

pub fn tapped(decide: impl Fn(Call) -> Fate + Send + Sync + 'static) -> Surroundings {
    let (calls, decide): (Arc<AtomicUsize>, Arc<Decide>) = (Arc::default(), Arc::new(decide));
    let wrap = move |inner| {
        Arc::new(Tap { inner, calls: calls.clone(), decide: decide.clone() }) as Arc<dyn ObjectStore>
    };
    Surroundings { store: Some(Box::new(wrap)), ..Surroundings::default() }
}

/// For each call that `run` makes, whether it is a commit.
pub fn trace(run: impl FnOnce(Surroundings)) -> Vec<bool> {
    let (sender, calls) = std::sync::mpsc::channel();
    run(tapped(move |call| sender.send(call.is_commit).map_or(Fate::Pass, |()| Fate::Pass)));
    calls.try_iter().collect()
}

/// Runs `rival` just before a call: the one numbered `at` among those that `is_counted` picks. The
/// second result tells whether it has come to that.
pub fn overtaken<T>(
    at: usize,
    is_counted: impl Fn(&Call) -> bool + Send + Sync + 'static,
    rival: impl Fn() -> T + Send + Sync + 'static,
) -> (Surroundings, impl Fn() -> bool) {
    let count = Arc::new(AtomicUsize::new(0));
    let counted = count.clone();
    let surroundings = tapped(move |call| {
        if is_counted(&call) && counted.fetch_add(1, Ordering::Relaxed) == at {
            tokio::task::block_in_place(&rival);
        }
        Fate::Pass
    });
    (surroundings, move || count.load(Ordering::Relaxed) > at)
}

impl Tap {
    async fn call<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.call_on(&Path::default(), None, call).await
    }

    async fn call_on<T>(
        &self,
        path: &Path,
        put: Option<PutMode>,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let number = self.calls.fetch_add(1, Ordering::Relaxed);
        let is_commit = put == Some(PutMode::Create) && path.extension() == Some("json");
        match (self.decide)(Call { number, is_commit, is_put: put.is_some(), path: path.to_string() }) {
            Fate::DiskFull => {
                let source = std::io::Error::from(std::io::ErrorKind::StorageFull).into();
                return Err(Error::Generic { store: "test", source });
            }
            Fate::Pass => return call.await,
            Fate::FailAfter => drop(call.await),
            Fate::Fail => {}
        }
        Err(Error::Generic { store: "test", source: "an injected fault".into() })
    }

    fn listing(
        &self,
        files: BoxStream<'static, Result<ObjectMeta>>,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let tap = self.clone();
        futures::stream::once(async move { tap.call(async { Ok(files) }).await }).try_flatten().boxed()
    }
}

#[async_trait]
impl ObjectStore for Tap {
    async fn put_opts(&self, path: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.call_on(path, Some(options.mode.clone()), self.inner.put_opts(path, payload, options)).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.call_on(path, Some(PutMode::Overwrite), self.inner.put_multipart_opts(path, options)).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.call_on(path, None, self.inner.get_opts(path, options)).await
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.call(self.inner.get_ranges(path, ranges)).await
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let tap = self.clone();
        let delete = move |path: Path| {
            let tap = tap.clone();
            async move { tap.call(tap.inner.delete(&path)).await.map(|()| path) }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(self.inner.list(prefix))
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(self.inner.list_with_offset(prefix, offset))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.call(self.inner.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.call(self.inner.copy_opts(from, to, options)).await
    }
}

impl fmt::Debug for Tap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a tapped store")
    }
}

impl fmt::Display for Tap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
