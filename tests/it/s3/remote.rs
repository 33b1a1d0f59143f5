//! A prefix of its own on the S3 server that `LAKESH_TEST_S3` names.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt};
use url::Url;

use crate::delta_rs::wait;
use crate::support::Image;

pub struct Remote {
    /// Where lakesh is sent. A test may put a proxy here.
    pub endpoint: String,
    server: Url,
    prefix: String,
    store: Arc<dyn ObjectStore>,
}

impl Remote {
    pub fn new() -> Self {
        let server = std::env::var("LAKESH_TEST_S3")
            .expect("set LAKESH_TEST_S3 to http://KEY:SECRET@HOST:PORT/BUCKET");
        let (server, prefix) = (Url::parse(&server).unwrap(), format!("{}/a lake", uuid::Uuid::new_v4()));
        let endpoint = server.origin().ascii_serialization();
        let bucket = AmazonS3Builder::new()
            .with_endpoint(&endpoint)
            .with_allow_http(true)
            .with_access_key_id(server.username())
            .with_secret_access_key(server.password().unwrap())
            .with_bucket_name(&server.path()[1..]);
        let store = Arc::new(PrefixStore::new(bucket.build().unwrap(), prefix.as_str()));
        Self { endpoint, server, prefix, store }
    }

    pub fn url(&self) -> String {
        format!("s3:/{}/{}", self.server.path(), self.prefix)
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        [
            ("AWS_ENDPOINT_URL", self.endpoint.as_str()),
            ("AWS_ACCESS_KEY_ID", self.server.username()),
            ("AWS_SECRET_ACCESS_KEY", self.server.password().unwrap()),
        ]
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .into()
    }

    pub fn image(&self) -> Image {
        let files = self.store.list(None).map_ok(async |file| {
            Ok((file.location.to_string(), self.store.get(&file.location).await?.bytes().await?))
        });
        Image(wait(files.try_buffered(8).try_collect()).unwrap())
    }

    pub fn restore(&self, image: &Image) {
        let paths = self.store.list(None).map_ok(|file| file.location).boxed();
        wait(self.store.delete_stream(paths).try_collect::<Vec<_>>()).unwrap();
        let puts = futures::stream::iter(&image.0)
            .map(async |(path, bytes)| self.store.put(&path.as_str().into(), bytes.clone().into()).await);
        wait(puts.buffer_unordered(8).try_collect::<Vec<_>>()).unwrap();
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.restore(&Image::default());
        }
    }
}
