//! A prefix of its own on a test server.

use std::sync::{Arc, Once};

use axum::http::Request;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AwsAuthorizer, AwsCredential};
use object_store::azure::{AzureAccessKey, AzureAuthorizer, AzureCredential, MicrosoftAzureBuilder};
use object_store::client::{HttpConnector, HttpRequestBody, ReqwestConnector};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, StaticCredentialProvider};
use percent_encoding::percent_decode_str;
use url::Url;

use super::google_server;
use crate::delta_rs::wait;
use crate::support::Image;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cloud {
    S3,
    Azure,
    Google,
}

impl Cloud {
    /// The variable that holds the secret.
    pub fn secret_variable(self) -> &'static str {
        match self {
            Self::S3 => "AWS_SECRET_ACCESS_KEY",
            Self::Azure => "AZURE_STORAGE_ACCOUNT_KEY",
            Self::Google => "GOOGLE_OAUTH_ACCESS_TOKEN",
        }
    }
}

/// A bucket on a test server, and its credentials.
#[derive(Clone)]
pub struct Server {
    pub cloud: Cloud,
    origin: String,
    /// The key's id, or the account.
    pub user: String,
    secret: String,
    pub bucket: String,
}

impl Server {
    fn of(cloud: Cloud) -> Self {
        let url = match cloud {
            Cloud::S3 => std::env::var("LAKESH_TEST_S3")
                .expect("set LAKESH_TEST_S3 to http://KEY:SECRET@HOST:PORT/BUCKET"),
            Cloud::Azure => std::env::var("LAKESH_TEST_AZURE")
                .expect("set LAKESH_TEST_AZURE to http://ACCOUNT:KEY@HOST:PORT/CONTAINER"),
            Cloud::Google => {
                format!(
                    "http://:{}@{}/{}",
                    google_server::TOKEN,
                    google_server::address(),
                    google_server::BUCKET
                )
            }
        };
        let url = Url::parse(&url).unwrap();
        Self {
            cloud,
            origin: url.origin().ascii_serialization(),
            user: url.username().to_owned(),
            secret: percent_decode_str(url.password().unwrap()).decode_utf8().unwrap().into_owned(),
            bucket: url.path()[1..].to_owned(),
        }
    }

    /// Azurite has the account in the path.
    fn endpoint_at(&self, origin: &str) -> String {
        if self.cloud == Cloud::Azure { format!("{origin}/{}", self.user) } else { origin.to_owned() }
    }

    fn store(&self) -> Arc<dyn ObjectStore> {
        let endpoint = self.endpoint_at(&self.origin);
        match self.cloud {
            Cloud::S3 => {
                let builder = AmazonS3Builder::new().with_endpoint(endpoint).with_allow_http(true);
                let builder = builder.with_access_key_id(&self.user).with_secret_access_key(&self.secret);
                Arc::new(builder.with_bucket_name(&self.bucket).build().unwrap())
            }
            Cloud::Azure => {
                let builder = MicrosoftAzureBuilder::new().with_endpoint(endpoint).with_allow_http(true);
                let builder = builder.with_account(&self.user).with_access_key(&self.secret);
                Arc::new(builder.with_container_name(&self.bucket).build().unwrap())
            }
            Cloud::Google => {
                let token = StaticCredentialProvider::new(GcpCredential { bearer: self.secret.clone() });
                let builder = GoogleCloudStorageBuilder::new().with_base_url(&endpoint);
                Arc::new(
                    builder.with_credentials(Arc::new(token)).with_bucket_name(&self.bucket).build().unwrap(),
                )
            }
        }
    }

    /// Sends an empty `PUT` that object_store cannot, and returns the status. `rest` follows the bucket.
    fn put(&self, rest: &str, headers: &[(&str, &str)]) -> u16 {
        let url = format!("{}/{}{}", self.endpoint_at(&self.origin), self.bucket, rest.replace(' ', "%20"));
        let request = Request::put(url).header("content-length", "0");
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut request = request.body(HttpRequestBody::empty()).unwrap();
        match self.cloud {
            Cloud::S3 => {
                let key =
                    AwsCredential { key_id: self.user.clone(), secret_key: self.secret.clone(), token: None };
                AwsAuthorizer::new(&key, "s3", "us-east-1").authorize(&mut request, None);
            }
            Cloud::Azure => {
                let key = AzureCredential::AccessKey(AzureAccessKey::try_new(&self.secret).unwrap());
                AzureAuthorizer::new(&key, &self.user).authorize(&mut request);
            }
            Cloud::Google => {
                request
                    .headers_mut()
                    .insert("authorization", format!("Bearer {}", self.secret).parse().unwrap());
            }
        }
        let client = ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(true));
        wait(client.unwrap().execute(request)).unwrap().status().as_u16()
    }

    /// The URL of a bucket on this server, as lakesh shows it.
    pub fn url_of(&self, bucket: &str) -> String {
        match self.cloud {
            Cloud::S3 => format!("s3://{bucket}"),
            Cloud::Azure => format!("abfss://{bucket}@{}.dfs.core.windows.net", self.user),
            Cloud::Google => format!("gs://{bucket}"),
        }
    }
}

pub struct Remote {
    /// Where lakesh is sent. A test may put a proxy here.
    pub origin: String,
    pub server: Server,
    pub prefix: String,
    /// Its paths start at the prefix, and it passes no proxy.
    pub store: Arc<dyn ObjectStore>,
}

impl Remote {
    pub fn new(cloud: Cloud) -> Self {
        let server = Server::of(cloud);
        if cloud == Cloud::Azure {
            static CONTAINER: Once = Once::new();
            CONTAINER.call_once(|| assert!([201, 409].contains(&server.put("?restype=container", &[]))));
        }
        let prefix = format!("{}/a lake", uuid::Uuid::new_v4());
        let store = Arc::new(PrefixStore::new(server.store(), prefix.as_str()));
        Self { origin: server.origin.clone(), server, prefix, store }
    }

    pub fn url(&self) -> String {
        format!("{}/{}", self.server.url_of(&self.server.bucket), self.prefix)
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        let Server { cloud, user, secret, .. } = &self.server;
        let endpoint = self.server.endpoint_at(&self.origin);
        let mut variables = match cloud {
            Cloud::S3 => vec![("AWS_ENDPOINT_URL", &endpoint), ("AWS_ACCESS_KEY_ID", user)],
            Cloud::Azure => vec![("AZURE_STORAGE_ENDPOINT", &endpoint), ("AZURE_STORAGE_ACCOUNT_NAME", user)],
            Cloud::Google => vec![("GOOGLE_BASE_URL", &endpoint)],
        };
        variables.push((cloud.secret_variable(), secret));
        variables.into_iter().map(|(name, value)| (name.to_owned(), value.clone())).collect()
    }

    pub fn put(&self, path: &str, text: &str) {
        let path = object_store::path::Path::parse(path).unwrap();
        wait(self.store.put(&path, text.to_owned().into())).unwrap();
    }

    /// Makes an empty object, whose name may end in a slash.
    pub fn put_marker(&self, path: &str, headers: &[(&str, &str)]) {
        let kind = (self.server.cloud == Cloud::Azure).then_some(("x-ms-blob-type", "BlockBlob"));
        let headers: Vec<_> = headers.iter().copied().chain(kind).collect();
        let status = self.server.put(&format!("/{}/{path}", self.prefix), &headers);
        assert!([200, 201].contains(&status), "{path}: {status}");
    }

    pub fn image(&self) -> Image {
        let files = self.store.list(None).map_ok(async |file| {
            Ok((file.location.to_string(), self.store.get(&file.location).await?.bytes().await?))
        });
        Image(wait(files.try_buffered(8).try_collect()).unwrap())
    }

    pub fn restore(&self, image: &Image) {
        let paths = self.store.list(None).map_ok(|file| file.location).boxed();
        for deleted in wait(self.store.delete_stream(paths).collect::<Vec<_>>()) {
            // A folder's marker is listed under a name that it does not have.
            assert!(matches!(deleted, Ok(_) | Err(object_store::Error::NotFound { .. })), "{deleted:?}");
        }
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
