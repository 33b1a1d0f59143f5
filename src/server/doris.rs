//! Doris's Stream Load.
//!
//! Doris has a front end that redirects and a back end that loads, and clients count on both. Here
//! one route plays both parts. A misspelt `Expect` is refused, because a program that sends one goes
//! on to send its rows again under another label. An empty body that expects a redirect gets one.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::{Path, Query, State};
use axum::http::header::{CONTENT_TYPE, EXPECT};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, put};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Refusal, Server, access, body};
use crate::engine::{MAX_TIMEOUT_SECONDS, RecordId, Reply, is_load_option};
use crate::error::{Result, bail, invalid};
use crate::ingest::Input;
use crate::render::{self, visible};
use crate::session::Session;
use crate::sql::{Load, LoadSource, Name, Statement, TableRef};

const ERROR_LOG: &str = "/api/_load_error_log";
const REDIRECTED: &str = "redirected=true";

/// Doris's defaults, where they differ from those of `LOAD`. A later option overrides an earlier one.
const DEFAULTS: &[(&str, &str)] = &[
    ("header", "false"),
    ("format", "csv"),
    ("column_separator", "\\t"),
    ("enclose", ""),
    ("empty_is_null", "false"),
    ("strip_outer_array", "false"),
    ("strict_mode", "false"),
];

pub fn routes() -> Router<Arc<Server>> {
    Router::new().route("/api/{db}/{table}/_stream_load", put(stream_load)).route(ERROR_LOG, get(error_log))
}

/// The labels that are being loaded, each with its table's folder.
#[derive(Default)]
pub struct Labels(Arc<Mutex<HashSet<(String, String)>>>);

/// Frees a label when it is dropped.
struct Claim(Labels, (String, String));

impl Labels {
    fn claim(&self, table: String, label: &str) -> Option<Claim> {
        let key = (table, label.to_owned());
        let is_free = self.0.lock().insert(key.clone());
        is_free.then(|| Claim(Self(self.0.clone()), key))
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
    let is_too_large = size > server.settings.max_body as u64;
    let loaded = match is_too_large {
        true => Err(invalid!(
            "{}; send it in parts, or raise --max-body",
            body::too_large(server.settings.max_body)
        )),
        false => load(&server, table, label.clone(), &headers, &mut pieces).await,
    };
    body::discard(
        &mut pieces,
        if is_too_large { Duration::from_secs(3) } else { server.settings.load_timeout },
    )
    .await;
    let (reply, failure) = loaded.or_else(|error| {
        Reply::refusal(
            label.as_deref().unwrap_or_default(),
            &text("comment"),
            "Fail",
            None,
            &error.to_string(),
        )
        .map(|reply| (reply, None))
    })?;
    Ok(([(CONTENT_TYPE, "application/json")], as_json(&reply, failure, &origin)?).into_response())
}

/// Returns the reply, and for a load that began and failed the whole of its error.
async fn load(
    server: &Arc<Server>,
    table: TableRef,
    label: Option<String>,
    headers: &HeaderMap,
    pieces: &mut BodyDataStream,
) -> Result<(Reply, Option<String>)> {
    let options = options(headers, server.settings.load_timeout)?;
    let slot = server.load_slot().map_err(|busy| invalid!("{}", busy.1))?;
    let ((input, upload), labels) = (Input::arriving("the request's body")?, Labels(server.labels.0.clone()));
    let mut work = server.start(Some(slot), move |mut session: Session| {
        session.timeout = None;
        let base = session.look_up(|engine, job| engine.snapshot(table.clone(), job))?;
        let claim = label.as_ref().map(|label| (label, labels.claim(base.table.folder.to_string(), label)));
        if let Some((label, None)) = claim {
            let message = format!("Label [{label}] has already been used, by a load that is still running");
            return Ok((Reply::refusal(label, "", "Label Already Exists", Some("RUNNING"), &message)?, None));
        }
        let load = Load {
            source: LoadSource::sent(input),
            table,
            label: label.clone(),
            options,
            condition: None,
            layout: None,
        };
        let result = session.run(|| Ok(Statement::Load(Box::new(load)))).map(drop);
        match (session.last_job().kept::<Reply>(), result) {
            (Some(reply), result) => Ok((reply, result.err().map(|error| error.to_string()))),
            (None, Err(error)) => Err(error),
            (None, Ok(())) => bail!("the load left no reply"),
        }
    });
    tokio::select! {
        loaded = work.finish() => return loaded,
        () = body::receive(pieces, upload, server.settings.max_body) => {}
    }
    work.finish().await
}

fn options(headers: &HeaderMap, timeout: Duration) -> Result<Vec<(String, String)>> {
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

fn as_json(reply: &Reply, failure: Option<String>, origin: &str) -> Result<String> {
    let mut line = Vec::new();
    render::write_json_lines(&reply.row, &mut line)?;
    let mut fields: Map<String, Value> = serde_json::from_slice(&line)?;
    fields.retain(|_, value| !value.is_null());
    if let Some(message) = failure {
        fields.extend([("Status".into(), "Fail".into()), ("Message".into(), message.into())]);
    }
    fields
        .extend(reply.rejects.map(|id| ("ErrorURL".into(), format!("{origin}{ERROR_LOG}?file={id}").into())));
    Ok(serde_json::to_string_pretty(&fields)? + "\n")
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
    Ok(record.ok_or_else(missing)?.rejects.iter().fold(String::new(), |mut log, reject| {
        writeln!(log, "Reason: {}. src line [{}];", visible(&reject.reason), visible(&reject.text)).ok();
        log
    }))
}
