//! A stand-in for Google Cloud Storage: one bucket in memory, behind the part of the XML API that
//! object_store uses. It also gives out its token, as a machine's metadata server does.
//!
//! As in Google's, every write makes a new generation, and `x-goog-if-generation-match` is the only
//! condition on a write. An ETag depends on the content alone.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::sync::LazyLock;

use axum::extract::{DefaultBodyLimit, Query};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use chrono::{DateTime, SecondsFormat, Utc};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use crate::delta_rs::wait;

pub const BUCKET: &str = "lakesh-test";
pub const TOKEN: &str = "a-token";
const KEYS_PER_PAGE: usize = 1000;
const MIN_PART_BYTES: usize = 5 << 20;

type Parameters = HashMap<String, String>;

struct Object {
    bytes: Bytes,
    etag: String,
    generation: u64,
    modified: DateTime<Utc>,
}

#[derive(Default)]
struct Bucket {
    objects: BTreeMap<String, Object>,
    /// The parts of each upload, by their numbers.
    uploads: HashMap<String, BTreeMap<u32, Bytes>>,
    last_generation: u64,
}

/// Starts the server at the first call.
pub fn address() -> SocketAddr {
    static ADDRESS: LazyLock<SocketAddr> = LazyLock::new(|| {
        let listener = wait(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let router = axum::Router::new().fallback(answer).layer(DefaultBodyLimit::disable());
        wait(async { drop(tokio::spawn(axum::serve(listener, router).into_future())) });
        address
    });
    *ADDRESS
}

async fn answer(
    method: Method,
    uri: Uri,
    Query(query): Query<Parameters>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    static STATE: LazyLock<Mutex<Bucket>> = LazyLock::new(Mutex::default);
    let path = decoded(&uri.path()[1..]);
    let (name, key) = path.split_once('/').unwrap_or((&path, ""));
    if name == "computeMetadata" {
        return format!(r#"{{"access_token": "{TOKEN}", "expires_in": 3600}}"#).into_response();
    }
    if header(&headers, "authorization") != Some(&format!("Bearer {TOKEN}")) {
        return error(StatusCode::UNAUTHORIZED, "AuthenticationRequired");
    }
    if name != BUCKET {
        return error(StatusCode::NOT_FOUND, "NoSuchBucket");
    }
    let mut bucket = STATE.lock();
    match method {
        _ if query.contains_key("uploadId") => bucket.continue_upload(method, key, &query, body),
        Method::POST if query.contains_key("uploads") => bucket.start_upload(),
        Method::GET if key.is_empty() => bucket.list(&query),
        Method::GET | Method::HEAD => bucket.get(key, &headers),
        Method::PUT => bucket.put(key, &headers, body),
        Method::DELETE => match bucket.objects.remove(key) {
            Some(_) => StatusCode::NO_CONTENT.into_response(),
            None => error(StatusCode::NOT_FOUND, "NoSuchKey"),
        },
        _ => error(StatusCode::BAD_REQUEST, "InvalidArgument"),
    }
}

impl Bucket {
    fn get(&self, key: &str, headers: &HeaderMap) -> Response {
        let Some(object) = self.objects.get(key) else { return error(StatusCode::NOT_FOUND, "NoSuchKey") };
        if header(headers, "if-match").is_some_and(|etag| etag != object.etag) {
            return error(StatusCode::PRECONDITION_FAILED, "PreconditionFailed");
        }
        let Some(range) = header(headers, "range") else {
            return (object.headers(), object.bytes.clone()).into_response();
        };
        let size = object.bytes.len();
        let (first, last) = range.strip_prefix("bytes=").unwrap().split_once('-').unwrap();
        let range = match (first.parse::<usize>(), last.parse::<usize>()) {
            (Ok(first), Ok(last)) => first..size.min(last + 1),
            (Ok(first), Err(_)) => first..size,
            (Err(_), suffix) => size.saturating_sub(suffix.unwrap())..size,
        };
        if range.is_empty() {
            return error(StatusCode::RANGE_NOT_SATISFIABLE, "InvalidRange");
        }
        let extent = [("content-range", format!("bytes {}-{}/{size}", range.start, range.end - 1))];
        (StatusCode::PARTIAL_CONTENT, object.headers(), extent, object.bytes.slice(range)).into_response()
    }

    fn put(&mut self, key: &str, headers: &HeaderMap, body: Bytes) -> Response {
        // A missing object counts as generation 0.
        let generation = self.objects.get(key).map_or(0, |object| object.generation);
        if header(headers, "x-goog-if-generation-match").is_some_and(|it| it != generation.to_string()) {
            return error(StatusCode::PRECONDITION_FAILED, "PreconditionFailed");
        }
        let bytes = match header(headers, "x-goog-copy-source").map(decoded) {
            None => body,
            Some(source) => match self.objects.get(source.split_once('/').unwrap().1) {
                Some(source) => source.bytes.clone(),
                None => return error(StatusCode::NOT_FOUND, "NoSuchKey"),
            },
        };
        self.write(key, bytes).headers().into_response()
    }

    fn write(&mut self, key: &str, bytes: Bytes) -> &Object {
        self.last_generation += 1;
        let object =
            Object { etag: etag(&bytes), bytes, generation: self.last_generation, modified: Utc::now() };
        self.objects.insert(key.to_owned(), object);
        &self.objects[key]
    }

    fn list(&self, query: &Parameters) -> Response {
        let parameter = |name: &str| query.get(name).map_or("", String::as_str);
        let prefix = parameter("prefix");
        let after = parameter("continuation-token").max(parameter("start-after"));
        // A folder has no object.
        let mut entries: BTreeMap<&str, Option<&Object>> = BTreeMap::new();
        for (key, object) in self.objects.range(prefix.to_owned()..).take_while(|it| it.0.starts_with(prefix))
        {
            match key[prefix.len()..].find('/').filter(|_| query.contains_key("delimiter")) {
                Some(slash) => entries.insert(&key[..=prefix.len() + slash], None),
                None => entries.insert(key, Some(object)),
            };
        }
        entries.retain(|name, _| *name > after);
        let mut files = String::new();
        let mut folders = String::new();
        let mut token = String::new();
        for (at, (name, object)) in entries.iter().take(KEYS_PER_PAGE).enumerate() {
            let name = name.replace('&', "&amp;").replace('<', "&lt;");
            match object {
                Some(object) => files += &object.listed_as(&name),
                None => folders += &format!("<CommonPrefixes><Prefix>{name}</Prefix></CommonPrefixes>"),
            }
            if at + 1 == KEYS_PER_PAGE && entries.len() > KEYS_PER_PAGE {
                token = format!("<NextContinuationToken>{name}</NextContinuationToken>");
            }
        }
        format!("<ListBucketResult>{token}{files}{folders}</ListBucketResult>").into_response()
    }

    fn start_upload(&mut self) -> Response {
        let id = uuid::Uuid::new_v4().to_string();
        self.uploads.insert(id.clone(), BTreeMap::new());
        format!("<InitiateMultipartUploadResult><UploadId>{id}</UploadId></InitiateMultipartUploadResult>")
            .into_response()
    }

    /// `PUT` adds a part, `DELETE` aborts, and `POST` joins the parts.
    fn continue_upload(&mut self, method: Method, key: &str, query: &Parameters, body: Bytes) -> Response {
        let id = &query["uploadId"];
        let Some(mut parts) = self.uploads.remove(id) else {
            return error(StatusCode::NOT_FOUND, "NoSuchUpload");
        };
        match method {
            Method::PUT => {
                let headers = [("etag", etag(&body))];
                parts.insert(query["partNumber"].parse().unwrap(), body);
                self.uploads.insert(id.clone(), parts);
                headers.into_response()
            }
            Method::DELETE => StatusCode::NO_CONTENT.into_response(),
            _ if parts.values().rev().skip(1).any(|part| part.len() < MIN_PART_BYTES) => {
                error(StatusCode::BAD_REQUEST, "EntityTooSmall")
            }
            _ => {
                let object = self.write(key, Vec::from_iter(parts.into_values()).concat().into());
                let etag = &object.etag;
                let result = format!(
                    "<CompleteMultipartUploadResult><ETag>{etag}</ETag></CompleteMultipartUploadResult>"
                );
                (object.headers(), result).into_response()
            }
        }
    }
}

impl Object {
    fn headers(&self) -> [(&'static str, String); 3] {
        [
            ("etag", self.etag.clone()),
            ("x-goog-generation", self.generation.to_string()),
            ("last-modified", self.modified.format("%a, %d %b %Y %T GMT").to_string()),
        ]
    }

    fn listed_as(&self, name: &str) -> String {
        let modified = self.modified.to_rfc3339_opts(SecondsFormat::Millis, true);
        format!(
            "<Contents><Key>{name}</Key><Size>{}</Size><LastModified>{modified}</LastModified><ETag>{}</ETag></Contents>",
            self.bytes.len(),
            self.etag
        )
    }
}

fn etag(bytes: &[u8]) -> String {
    format!("\"{:08x}{:x}\"", crc32fast::hash(bytes), bytes.len())
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap())
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8().unwrap().into_owned()
}

fn error(status: StatusCode, code: &str) -> Response {
    (status, format!("<Error><Code>{code}</Code><Message>No.</Message></Error>")).into_response()
}
