//! Doris's Stream Load.
//!
//! Doris has a front end that redirects and a back end that loads, and clients count on both. Here
//! one route plays both parts. A misspelt `Expect` is refused, because a program that sends one goes
//! on to send its rows again under another label. An empty body that expects a redirect gets one.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::{Path, Query, State};
use axum::http::header::{CONTENT_TYPE, EXPECT};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use axum::routing::{get, put};
use futures::FutureExt;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Refusal, Server, access, body};
use crate::engine::{LoadFailure, MAX_TIMEOUT_SECONDS, RecordId, Reply, is_load_option};
use crate::error::{Error, Result, bail, invalid};
use crate::ingest::Input;
use crate::render::{self, visible};
use crate::session::Session;
use crate::sql::{Load, LoadSource, Name, TableRef};

const ERROR_LOG: &str = "/api/_load_error_log";
const MAX_WARNING_CHARS: usize = 500;
const REDIRECTED: &str = "redirected=true";

/// Doris's defaults, where they differ from those of `LOAD`. A later option overrides an earlier one.
const DEFAULTS: &[(&str, &str)] = &[
    ("header", "false"),
    ("format", "csv"),
    ("column_separator", "\\t"),
    ("enclose", ""),
    ("verbatim", "true"),
    ("decimal_separator", "."),
    ("strip_outer_array", "false"),
    ("strict_mode", "false"),
];

/// Doris's headers that change what a load means, and that lakesh does not have. Others are ignored.
const REFUSED: &[(&str, &str)] = &[
    ("hidden_columns", "merge_type and delete"),
    ("unique_key_update_mode", "merge_type or partial_columns"),
    ("partial_update_new_key_behavior", "partial_columns"),
    ("temporary_partitions", "where"),
];

pub fn routes() -> Router<Arc<Server>> {
    Router::new().route("/api/{db}/{table}/_stream_load", put(stream_load)).route(ERROR_LOG, get(error_log))
}

/// The labels that are being loaded, each with its table's folder.
#[derive(Clone, Default)]
pub struct Labels(Arc<Mutex<HashSet<(String, String)>>>);

/// Frees a label when it is dropped.
struct Claim(Labels, (String, String));

impl Labels {
    fn claim(&self, table: String, label: &str) -> Option<Claim> {
        let key = (table, label.to_owned());
        let is_free = self.0.lock().insert(key.clone());
        is_free.then(|| Claim(self.clone(), key))
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.0.0.lock().remove(&self.1);
    }
}

async fn stream_load(
    State(server): State<Arc<Server>>,
    Path((db, table)): Path<(String, String)>,
    uri: Uri,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, Refusal> {
    let origin = format!(
        "http://{}",
        access::host(&headers).map_or(server.settings.listen.to_string(), |host| host.to_string())
    );
    match headers.get(EXPECT) {
        Some(expect) if !expect.as_bytes().eq_ignore_ascii_case(b"100-continue") => {
            body::discard_start(body).await;
            return Err(Refusal(
                StatusCode::EXPECTATION_FAILED,
                "Expect must be 100-continue, or absent; nothing was loaded".into(),
            ));
        }
        Some(_) if body.is_end_stream() && uri.query() != Some(REDIRECTED) => {
            return Ok(Redirect::temporary(&format!("{origin}{}?{REDIRECTED}", uri.path())).into_response());
        }
        _ => {}
    }
    let text = |name: &str| {
        headers
            .get(name)
            .map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned())
            .unwrap_or_default()
    };
    let label = Some(text("label")).filter(|label| !label.is_empty());
    let (size, mut pieces) = (body.size_hint().lower(), body.into_data_stream());
    let table = TableRef::Named(Name { schema: Some(db), name: table });
    let timeout = text("timeout")
        .parse()
        .map_or(server.settings.load_timeout, |seconds: u32| Duration::from_secs(seconds.into()));
    let (started, is_too_large) = (Instant::now(), size > server.settings.max_body as u64);
    let loaded = match is_too_large {
        true => Err(body::too_large_a_load(server.settings.max_body)),
        false => load(&server, table, label.clone(), &headers, &mut pieces).await,
    };
    let patience =
        if is_too_large { Duration::from_secs(3) } else { timeout.saturating_sub(started.elapsed()) };
    server.abandon.run_until_cancelled(body::discard(&mut pieces, patience)).await;
    let refusal = |error: Error| {
        Reply::refusal(
            label.as_deref().unwrap_or_default(),
            &text("comment"),
            "Fail",
            None,
            &error.to_string(),
        )
    };
    let outcome = loaded.or_else(|error| refusal(error).map(Outcome::from))?;
    server.metrics.count_load(&outcome.reply.row);
    Ok(outcome.response(&origin)?)
}

struct Outcome {
    reply: Reply,
    /// For a load that began and failed, the whole of its error.
    failure: Option<Error>,
    warnings: Vec<String>,
}

impl From<Reply> for Outcome {
    fn from(reply: Reply) -> Self {
        Self { reply, failure: None, warnings: Vec::new() }
    }
}

impl Outcome {
    /// Doris's reply has no place for warnings, so they go in headers.
    fn response(self, origin: &str) -> Result<Response> {
        let mut line = Vec::new();
        render::write_json_lines(&self.reply.row, &mut line)?;
        let mut fields: Map<String, Value> = serde_json::from_slice(&line)?;
        fields.retain(|_, value| !value.is_null());
        if let Some(error) = self.failure {
            fields.extend([("Status".into(), "Fail".into()), ("Message".into(), error.to_string().into())]);
        }
        fields.extend(
            self.reply.rejects.map(|id| ("ErrorURL".into(), format!("{origin}{ERROR_LOG}?file={id}").into())),
        );
        let spelt = |warning: &String| {
            visible(warning)
                .chars()
                .take(MAX_WARNING_CHARS)
                .map(|c| if c.is_ascii() { c } else { '?' })
                .collect::<String>()
        };
        let warnings =
            AppendHeaders(self.warnings.iter().map(|warning| ("x-lakesh-warning", spelt(warning))));
        Ok(([(CONTENT_TYPE, "application/json")], warnings, serde_json::to_string_pretty(&fields)? + "\n")
            .into_response())
    }
}

async fn load(
    server: &Arc<Server>,
    table: TableRef,
    label: Option<String>,
    headers: &HeaderMap,
    pieces: &mut BodyDataStream,
) -> Result<Outcome> {
    let options = options(headers, server.settings.load_timeout)?;
    let slot = server.load_slot().map_err(|busy| invalid!("{}", busy.1))?;
    let ((input, upload), labels) = (Input::arriving("the request's body")?, server.labels.clone());
    let mut work = server.start(Some(slot), move |mut session: Session| {
        session.timeout = None;
        let base = session.look_up(|engine, job| engine.snapshot(table.clone(), job))?;
        let claim = label.as_ref().map(|label| (label, labels.claim(base.table.folder.to_string(), label)));
        if let Some((label, None)) = claim {
            let message = format!("Label [{label}] has already been used, by a load that is still running");
            return Reply::refusal(label, "", "Label Already Exists", Some("RUNNING"), &message)
                .map(Outcome::from);
        }
        let load = Load {
            source: LoadSource::sent(input),
            table,
            label: label.clone(),
            options,
            condition: None,
            layout: None,
        };
        let loaded = session.look_up(|engine, job| engine.load(load, job).map(Ok))?;
        let (reply, failure) = match loaded {
            Ok(reply) => (reply, None),
            Err(LoadFailure { error, reply }) => {
                let error = session.last_job().explain(error);
                let Some(reply) = reply else { return Err(error) };
                (*reply, Some(error))
            }
        };
        Ok(Outcome { reply, failure, warnings: session.take_warnings() })
    });
    tokio::select! {
        loaded = work.finish() => return loaded,
        () = body::receive(pieces, upload, server.settings.max_body) => {}
    }
    work.finish().await
}

fn options(headers: &HeaderMap, timeout: Duration) -> Result<Vec<(String, String)>> {
    if let Some((name, other)) =
        REFUSED.iter().find(|(name, _)| headers.get(*name).is_some_and(|value| !value.is_empty()))
    {
        bail!("the header {name} is not supported; use {other}");
    }
    let timeout = timeout.as_secs().clamp(1, MAX_TIMEOUT_SECONDS).to_string();
    let defaults = DEFAULTS.iter().copied().chain([("timeout", timeout.as_str())]);
    let mut options: Vec<_> = defaults.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    for name in
        headers.keys().map(|name| name.as_str()).filter(|name| is_load_option(name) && *name != "label")
    {
        let mut values = headers.get_all(name).iter().filter(|value| !value.is_empty());
        let Some(value) = values.next() else { continue };
        if values.any(|other| other != value) {
            bail!("the header {name} is given twice");
        }
        let value =
            str::from_utf8(value.as_bytes()).map_err(|_| invalid!("the header {name} is not UTF-8"))?;
        options.push((name.to_owned(), value.to_owned()));
    }
    Ok(options)
}

#[derive(Deserialize)]
struct LogName {
    file: String,
}

async fn error_log(
    State(server): State<Arc<Server>>,
    Query(LogName { file }): Query<LogName>,
) -> Result<String, Refusal> {
    let missing = || {
        Refusal(StatusCode::NOT_FOUND, "there is no such error log; its table may have been dropped".into())
    };
    let id = RecordId::parse(&file).ok_or_else(missing)?;
    let record = server
        .perform(move |session| {
            session.look_up(|engine, _| async move { engine.catalog().load_record(id).await })
        })
        .await?;
    let mut rejects = record.ok_or_else(missing)?.rejects;
    rejects.sort_by_key(|reject| reject.line);
    Ok(rejects.iter().fold(String::new(), |mut log, reject| {
        writeln!(log, "Reason: {}. src line [{}];", visible(&reject.reason), visible(&reject.text)).ok();
        log
    }))
}
