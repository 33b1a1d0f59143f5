//! Stands before the real server, to record requests and to spoil the answers to some.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;

use crate::delta_rs::wait;
use crate::support::Scratch;

#[derive(Clone, Copy)]
pub enum Answer {
    Real,
    /// The server never sees the request.
    Error(StatusCode, &'static str),
    /// The server carries it out, and its answer is replaced.
    Replaced(StatusCode),
}

/// Each request so far, as `PUT /bucket/key?query`, with ` new` after a conditional put.
pub type Requests = Arc<Mutex<Vec<String>>>;

/// A lake whose requests go through `decide`, which is also told how often it has seen the same one.
pub fn lake_behind(decide: impl Fn(&str, usize) -> Answer + Send + Sync + 'static) -> (Scratch, Requests) {
    let (mut scratch, requests, decide) = (Scratch::on_s3(), Requests::default(), Arc::new(decide));
    let listener = wait(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let own = format!("http://{}", listener.local_addr().unwrap());
    let server = std::mem::replace(&mut scratch.remote.as_mut().unwrap().endpoint, own);
    let (client, log) = (reqwest::Client::builder().no_proxy().build().unwrap(), requests.clone());
    let relay = async move |request: Request| {
        let (head, body) = request.into_parts();
        let line = format!(
            "{} {}{}",
            head.method,
            head.uri,
            if head.headers.contains_key("if-none-match") { " new" } else { "" }
        );
        let answer = decide(&line, log.lock().iter().filter(|seen| **seen == line).count());
        log.lock().push(line);
        let body = to_bytes(body, usize::MAX).await.unwrap();
        if let Answer::Error(status, code) = answer {
            return (status, format!("<Error><Code>{code}</Code><Message>No.</Message></Error>"))
                .into_response();
        }
        let real = client
            .request(head.method, format!("{server}{}", head.uri))
            .headers(head.headers)
            .body(body)
            .send()
            .await
            .unwrap();
        match answer {
            Answer::Replaced(status) => (status, [("etag", "\"0\"")]).into_response(),
            _ => Response::<reqwest::Body>::from(real).map(Body::new),
        }
    };
    wait(async {
        drop(tokio::spawn(axum::serve(listener, axum::Router::new().fallback(relay)).into_future()))
    });
    (scratch, requests)
}
