//! What each provider's module builds, and the limits that they share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use object_store::client::{HttpClient, HttpRequest};
use object_store::path::Path;
use object_store::{BackoffConfig, ClientOptions, ObjectStore, RetryConfig};

/// Of a request that is throttled, fails in the server, or cannot connect.
pub const RETRIES: usize = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A client for one bucket. Building it makes no request.
pub struct Client {
    pub store: Arc<dyn ObjectStore>,
    /// What messages call the server.
    pub endpoint: String,
    /// The variable that chooses the server.
    pub endpoint_variable: &'static str,
    /// What to do about a denied request, given the code in the server's answer.
    pub advise_on_denial: fn(Option<&str>) -> &'static str,
    /// What to do if the server says that the bucket is elsewhere.
    pub advice_on_redirect: &'static str,
    /// Whether the server can be trusted to start a listing after a given key.
    pub lists_from_offset: bool,
    /// Set if `store` deletes only by batch requests, which some servers reject.
    pub single_delete: Option<Arc<dyn SingleDelete>>,
}

/// The plain `DELETE` of one object, which object_store cannot send to S3 or Azure.
#[async_trait]
pub trait SingleDelete: fmt::Debug + Send + Sync {
    /// An HTTP client with the bucket's settings. Making one is slow, and it is seldom needed.
    fn connect(&self) -> object_store::Result<HttpClient>;

    /// The signed request.
    async fn request(&self, key: &Path) -> object_store::Result<HttpRequest>;
}

pub fn default_options() -> ClientOptions {
    ClientOptions::new().with_timeout(Duration::from_secs(120))
}

pub fn retry_config() -> RetryConfig {
    let backoff = BackoffConfig { init_backoff: FIRST_PAUSE, max_backoff: LONGEST_PAUSE, base: 2.0 };
    RetryConfig { backoff, max_retries: RETRIES, retry_timeout: Duration::from_secs(30) }
}

/// Waits before a retry that lakesh makes itself, for longer the more `failures` there have been.
pub async fn back_off(failures: usize) {
    tokio::time::sleep(LONGEST_PAUSE.min(FIRST_PAUSE * (1 << failures))).await;
}
