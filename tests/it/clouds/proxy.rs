//! Stands before the real server, to record requests and to spoil the answers to some.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;

use super::Cloud;
use crate::delta_rs::wait;
use crate::support::Scratch;

#[derive(Clone, Copy)]
pub enum Answer {
    Real,
    /// The server never sees the request.
    Error(StatusCode, &'static str),
    /// The server carries it out, and its answer is replaced.
    Replaced(StatusCode),
    /// The server never sees the request, which succeeds with this body.
    Body(&'static str),
    /// The connection breaks after this many bytes of the body.
    CutAfter(usize),
}

pub const DENIED: Answer = Answer::Error(StatusCode::FORBIDDEN, "AccessDenied");

/// Each request so far, as `PUT /bucket/key?query` without escapes. A put that must create its key ends
/// in ` new`. A batch of deletions starts with `BATCH`, and ends with its body.
pub type Requests = Arc<Mutex<Vec<String>>>;

/// A lake whose requests go through `decide`, which is also told how often it has seen the same one.
pub fn lake_behind(
    cloud: Cloud,
    decide: impl Fn(&str, usize) -> Answer + Send + Sync + 'static,
) -> (Scratch, Requests) {
    let mut scratch = Scratch::on(cloud);
    let requests = put_before(&mut scratch, decide);
    (scratch, requests)
}

/// As [`lake_behind`], for a lake that exists.
pub fn put_before(
    scratch: &mut Scratch,
    decide: impl Fn(&str, usize) -> Answer + Send + Sync + 'static,
) -> Requests {
    let listener = wait(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let own = format!("http://{}", listener.local_addr().unwrap());
    let server = std::mem::replace(&mut scratch.remote.as_mut().unwrap().origin, own);
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let decide = Arc::new(decide);
    let requests = Requests::default();
    let log = requests.clone();
    let relay = async move |request: Request| {
        let (head, body) = request.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        let line = describe(&head, &body);
        let seen = log.lock().iter().filter(|seen| **seen == line).count();
        let answer = decide(&line, seen);
        log.lock().push(line);
        if let Answer::Error(status, code) = answer {
            return (status, format!("<Error><Code>{code}</Code><Message>No.</Message></Error>"))
                .into_response();
        }
        if let Answer::Body(text) = answer {
            return text.into_response();
        }
        let request = client.request(head.method, format!("{server}{}", head.uri));
        let real = request.headers(head.headers).body(body).send().await.unwrap();
        match answer {
            Answer::Replaced(status) => (status, [("etag", "\"0\"")]).into_response(),
            Answer::CutAfter(size) => cut(real, size).await,
            _ => Response::<reqwest::Body>::from(real).map(Body::new),
        }
    };
    wait(async {
        drop(tokio::spawn(axum::serve(listener, axum::Router::new().fallback(relay)).into_future()))
    });
    requests
}

fn describe(head: &Parts, body: &[u8]) -> String {
    let uri = percent_decode_str(&head.uri.to_string()).decode_utf8_lossy().into_owned();
    if uri.ends_with("?delete") || uri.ends_with("comp=batch") {
        return format!("BATCH {uri} {}", String::from_utf8_lossy(body));
    }
    let must_create = head.headers.contains_key("if-none-match")
        || head.headers.get("x-goog-if-generation-match").is_some_and(|generation| generation == "0");
    format!("{} {uri}{}", head.method, if must_create { " new" } else { "" })
}

async fn cut(real: reqwest::Response, size: usize) -> Response {
    let status = real.status();
    let headers = real.headers().clone();
    let mut bytes = real.bytes().await.unwrap();
    if bytes.len() <= size {
        return (status, headers, bytes).into_response();
    }
    bytes.truncate(size);
    let failure = futures::stream::once(async {
        // The server sends what it has when the body makes it wait.
        tokio::task::yield_now().await;
        Err(std::io::Error::other("cut"))
    });
    (status, headers, Body::from_stream(futures::stream::iter([Ok(bytes)]).chain(failure))).into_response()
}

/// How many of the requests `is_counted` picks.
pub fn count(requests: &Requests, is_counted: impl Fn(&str) -> bool) -> usize {
    requests.lock().iter().filter(|request| is_counted(request)).count()
}

pub fn is_deletion(request: &str) -> bool {
    request.starts_with("BATCH") || request.starts_with("DELETE")
}
