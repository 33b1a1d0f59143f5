//! The coordinator's routes: datasources, their segments, and retention rules.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use axum::body::Body;
use axum::extract::{Path, RawQuery, State};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{tasks, with_slashes};
use crate::error::{Result, invalid};
use crate::server::{Refusal, Server, body};
use crate::sql::{Alteration, Lifecycle, Statement, Step, TableRef, Which};
use crate::table::Snapshot;

type Shared = State<Arc<Server>>;
type Answer = Result<Json<Value>, Refusal>;

const RULES: &str = "retention.rules";
const DEFAULT_RULES: &str = "_default";

pub fn routes() -> Router<Arc<Server>> {
    let all = |step| move |State(server), Path(name), RawQuery(query)| mark_all(server, name, query, step);
    let some = |step| move |State(server), Path(name), body| mark_some(server, name, body, step);
    let one = |step| move |State(server), Path((name, id))| mark_one(server, name, id, step);
    let routes = with_slashes([
        ("/loadstatus", get(load_status)),
        ("/datasources", get(datasources)),
        ("/datasources/{name}", delete(all(Step::MarkUnused)).post(all(Step::MarkUsed))),
        ("/datasources/{name}/markUnused", post(some(Step::MarkUnused))),
        ("/datasources/{name}/markUsed", post(some(Step::MarkUsed))),
        ("/datasources/{name}/segments", get(segments)),
        ("/datasources/{name}/segments/{id}", delete(one(Step::MarkUnused)).post(one(Step::MarkUsed))),
        ("/datasources/{name}/intervals/{interval}", delete(kill)),
        ("/rules/{name}", get(rules).post(set_rules)),
    ]);
    Router::new().nest("/druid/coordinator/v1", routes)
}

/// Another key may be meant to narrow the choice, and so cannot be ignored.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Chosen {
    interval: Option<String>,
    segment_ids: Option<Vec<String>>,
    versions: Option<Value>,
}

impl Chosen {
    fn which(self) -> Result<Which> {
        match (self.interval, self.segment_ids) {
            _ if self.versions.is_some() => Err(invalid!("versions is not supported; give segmentIds")),
            (Some(interval), None) => interval.parse().map(Which::Interval),
            (None, Some(ids)) if !ids.is_empty() => Ok(Which::Ids(ids)),
            _ => Err(invalid!("give either an interval, or a list of segmentIds that is not empty")),
        }
    }
}

async fn mark_all(server: Arc<Server>, name: String, query: Option<String>, step: Step) -> Answer {
    // Old releases of Druid took ?kill=true&interval=… here, and then hid nothing.
    if query.is_some_and(|query| !query.is_empty()) {
        return Err(invalid!(
            "this route marks every segment, and takes no parameter; to kill, DELETE …/intervals/START_END"
        )
        .into());
    }
    Ok(Json(json!({"numChangedSegments": mark(&server, &name, step, Which::All).await?})))
}

async fn mark_some(server: Arc<Server>, name: String, body: Body, step: Step) -> Answer {
    let which = body::json::<Chosen>(body).await?.which()?;
    Ok(Json(json!({"numChangedSegments": mark(&server, &name, step, which).await?})))
}

async fn mark_one(server: Arc<Server>, name: String, id: String, step: Step) -> Answer {
    Ok(Json(json!({"segmentStateChanged": mark(&server, &name, step, Which::Ids(vec![id])).await? > 0})))
}

async fn mark(server: &Arc<Server>, name: &str, step: Step, which: Which) -> Result<i64, Refusal> {
    let statement =
        Statement::Lifecycle(Lifecycle { step, table: TableRef::top_level(name), which, dry_run: false });
    let row = server.perform(|session| session.run(|| Ok(statement))?.next().transpose()).await?;
    Ok(row.map_or(0, |row| row.column(0).as_primitive::<Int64Type>().value(0)))
}

async fn kill(State(server): Shared, Path((name, interval)): Path<(String, String)>) -> Result<(), Refusal> {
    snapshot(&server, &name).await?;
    let spec = json!({"type": "kill", "dataSource": name, "interval": interval.replace('_', "/")});
    tasks::submit(&server, server.load_slot()?, spec).await.map(drop)
}

async fn snapshot(server: &Arc<Server>, name: &str) -> Result<Arc<Snapshot>, Refusal> {
    let table = TableRef::top_level(name);
    server.perform(|session| session.look_up(|engine, job| engine.snapshot(table, job))).await
}

/// The tables that have a used segment.
async fn loaded(server: &Arc<Server>) -> Result<impl Iterator<Item = String>, Refusal> {
    let tables = server.perform(|session| session.look_up(|engine, job| engine.tables(job))).await?;
    Ok(tables.into_iter().filter(|latest| !latest.segments.is_empty()).map(|latest| latest.table.to_string()))
}

async fn datasources(State(server): Shared) -> Answer {
    Ok(Json(loaded(&server).await?.collect()))
}

async fn load_status(State(server): Shared) -> Answer {
    Ok(Json(loaded(&server).await?.map(|name| (name, 100.0)).collect()))
}

async fn segments(State(server): Shared, Path(name): Path<String>) -> Answer {
    let latest = snapshot(&server, &name).await?;
    Ok(Json(latest.segments.iter().map(|segment| latest.id_of(segment)).collect()))
}

async fn rules(State(server): Shared, Path(name): Path<String>, RawQuery(query): RawQuery) -> Answer {
    let mut rules: Vec<Value> = match name.as_str() {
        DEFAULT_RULES => Vec::new(),
        _ => body::parse(
            snapshot(&server, &name).await?.definition.property(RULES).unwrap_or("[]").as_bytes(),
        )?,
    };
    let is_full =
        url::form_urlencoded::parse(query.unwrap_or_default().as_bytes()).any(|(key, _)| key == "full");
    rules.extend((is_full || name == DEFAULT_RULES).then(|| json!({"type": "loadForever"})));
    Ok(Json(rules.into()))
}

async fn set_rules(State(server): Shared, Path(name): Path<String>, body: Body) -> Result<(), Refusal> {
    let rules: Vec<Value> = body::json(body).await?;
    if name == DEFAULT_RULES {
        return Err(invalid!("the default rule is always loadForever; give each table its own rules").into());
    }
    let alteration = match rules.is_empty() {
        true => Alteration::UnsetProperties { keys: vec![RULES.into()], if_exists: true },
        false => Alteration::SetProperties([(RULES.to_owned(), Value::from(rules).to_string())].into()),
    };
    let statement = Statement::Alter(TableRef::top_level(&name), Box::new(alteration));
    server.perform(|session| session.run(|| Ok(statement)).map(drop)).await
}
