//! S3, and the stores that speak its protocol.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, S3ConditionalPut};
use object_store::path::Path;
use object_store::{
    BackoffConfig, ClientOptions, Error as StoreError, ObjectStore, ObjectStoreExt, PutMode, PutPayload,
    RetryConfig,
};
use tokio::sync::OnceCell;
use url::Url;

use super::{Guard, Guarded};
use crate::error::{Error, ErrorKind, Result, bail, damaged, excerpt};

/// S3 takes up to 10,000 parts, of at least 5 MiB but for the last.
const PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
const PARTS_AT_ONCE: usize = 4;
/// Of a request that is throttled, fails in the server, or cannot connect.
const RETRIES: usize = 8;
/// Left to itself, a client with no keys asks the cloud's metadata address. That must be chosen.
const INSTANCE_ROLE: &str = "LAKESH_S3_INSTANCE_ROLE";

/// A client for one bucket, set up by the `AWS_*` variables. It makes no request yet.
pub fn connect(
    bucket: &str,
    variables: Vec<(String, String)>,
    wrap: impl Fn(Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore>,
) -> Result<Bucket> {
    let given = variables.iter().map(|(name, value)| (name.as_str(), value.trim()));
    let variables: BTreeMap<&str, &str> = given.filter(|(_, value)| !value.is_empty()).collect();
    let build = || {
        check_credentials(&variables)?;
        let mut builder = AmazonS3Builder::new()
            .with_client_options(ClientOptions::new().with_timeout(Duration::from_secs(120)));
        for (name, value) in variables.iter().filter(|(name, _)| name.starts_with("AWS_")) {
            let Ok(key) = name.to_lowercase().parse() else { continue };
            if matches!(
                key,
                Key::AccessKeyId
                    | Key::Token
                    | Key::Region
                    | Key::DefaultRegion
                    | Key::Endpoint
                    | Key::S3Endpoint
            ) && !value.bytes().all(|byte| byte.is_ascii_graphic())
            {
                bail!("{name} has a space or a character that it cannot hold");
            }
            builder = builder.with_config(key, *value);
        }
        let endpoint =
            builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint));
        if let Some(endpoint) = &endpoint {
            builder = builder.with_allow_http(is_plain_http(endpoint)?);
        }
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
        let store = builder
            .with_bucket_name(bucket)
            .with_conditional_put(S3ConditionalPut::ETagMatch)
            .with_retry(RetryConfig { backoff, max_retries: RETRIES, retry_timeout: Duration::from_secs(30) })
            .build()?;
        let wording = Wording { bucket: bucket.to_owned(), endpoint: endpoint.unwrap_or("Amazon S3".into()) };
        let store = wrap(Guarded::around(Arc::new(store), wording.clone()));
        Ok::<_, Error>(Bucket { store, wording, honours_conditions: OnceCell::new() })
    };
    build()
        .map_err(|cause| cause.context(format!("cannot use the bucket {bucket}")).of_kind(ErrorKind::Storage))
}

fn check_credentials(variables: &BTreeMap<&str, &str>) -> Result<()> {
    let has = |name: &str| variables.contains_key(name);
    let is_on = |name: &str| variables.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
    match (has("AWS_ACCESS_KEY_ID"), has("AWS_SECRET_ACCESS_KEY")) {
        (true, true) => Ok(()),
        (true, false) => bail!("the credentials are incomplete: set AWS_SECRET_ACCESS_KEY too"),
        (false, true) => bail!("the credentials are incomplete: set AWS_ACCESS_KEY_ID too"),
        _ if is_on("AWS_SKIP_SIGNATURE") || is_on(INSTANCE_ROLE) => Ok(()),
        _ if has("AWS_WEB_IDENTITY_TOKEN_FILE") && has("AWS_ROLE_ARN") => Ok(()),
        _ if has("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") => Ok(()),
        _ if has("AWS_CONTAINER_CREDENTIALS_FULL_URI") && has("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE") => {
            Ok(())
        }
        _ => bail!(
            "there are no credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; or AWS_SKIP_SIGNATURE=true for a public bucket; or {INSTANCE_ROLE}=true for this machine's role"
        ),
    }
}

fn is_plain_http(endpoint: &str) -> Result<bool> {
    match Url::parse(endpoint).as_ref().map(Url::scheme) {
        Ok(scheme @ ("http" | "https")) => Ok(scheme == "http"),
        _ => bail!("the endpoint '{endpoint}' is not a URL such as https://s3.example.com"),
    }
}

/// Says what a failed request means. The client gives the server's answer only as text.
#[derive(Clone, Debug)]
struct Wording {
    bucket: String,
    endpoint: String,
}

impl Guard for Wording {
    fn explain(&self, error: StoreError) -> StoreError {
        let (Self { bucket, endpoint }, text) = (self, error.to_string());
        let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        let code = element("Code");
        let why = match (&error, code) {
            (_, Some("NoSuchBucket")) => {
                format!("there is no bucket {bucket} at {endpoint}; check its name, or create it")
            }
            (StoreError::PermissionDenied { path, .. } | StoreError::Unauthenticated { path, .. }, _) => {
                let source = Box::new(damaged!("{}", self.denial(code)));
                return StoreError::PermissionDenied { path: path.clone(), source };
            }
            (
                StoreError::Generic { .. },
                Some(
                    "AccessDenied"
                    | "InvalidAccessKeyId"
                    | "SignatureDoesNotMatch"
                    | "ExpiredToken"
                    | "InvalidToken",
                ),
            ) => self.denial(code),
            (StoreError::Generic { .. }, _)
                if code == Some("AuthorizationHeaderMalformed")
                    || text.contains("redirect without LOCATION") =>
            {
                format!("the bucket {bucket} is in another region; set AWS_REGION")
            }
            (StoreError::Generic { .. }, _)
                if code == Some("SlowDown")
                    || text.contains("status code: 503")
                    || text.contains("status code: 429") =>
            {
                format!(
                    "{endpoint} is throttling requests or is unavailable, and did not recover; try again later"
                )
            }
            (StoreError::Generic { .. }, Some("NotImplemented")) => {
                return StoreError::NotSupported {
                    source: Box::new(damaged!("{endpoint} does not implement the request")),
                };
            }
            (StoreError::Generic { .. }, Some(code)) => {
                format!("{endpoint} answered {code}: {}", excerpt(element("Message").unwrap_or_default()))
            }
            (StoreError::Generic { .. }, None) => {
                let cause = Error::from_cause(ErrorKind::Storage, &error);
                format!(
                    "the request to {endpoint} failed ({}); check AWS_ENDPOINT_URL and the network",
                    excerpt(&cause.to_string())
                )
            }
            _ => return error,
        };
        damaged!("{why}").into()
    }
}

impl Wording {
    fn denial(&self, code: Option<&str>) -> String {
        let next = match code {
            Some("InvalidAccessKeyId") => "the server does not know AWS_ACCESS_KEY_ID",
            Some("SignatureDoesNotMatch") => "AWS_SECRET_ACCESS_KEY does not belong to the key",
            Some("ExpiredToken" | "InvalidToken") => "renew AWS_SESSION_TOKEN",
            _ => "check the credentials, and what the bucket's policy allows them",
        };
        format!("access to the bucket {} is denied; {next}", self.bucket)
    }
}

#[derive(Debug)]
pub struct Bucket {
    wording: Wording,
    pub store: Arc<dyn ObjectStore>,
    honours_conditions: OnceCell<bool>,
}

impl Bucket {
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
                "the store of the bucket {} ignores conditional puts (If-None-Match), so one commit could overwrite another. It can be read; to write, upgrade it or use another",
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
        let (mut upload, step) =
            (self.store.put_multipart(key).await?, PART_BYTES.max(size.div_ceil(MAX_PARTS)));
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
            // The parts would be billed for ever.
            upload.abort().await.ok();
        }
        result
    }
}
