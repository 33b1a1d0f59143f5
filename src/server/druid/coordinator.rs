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
    let marks = |step| {
        (
            move |State(server): Shared, Path(name): Path<String>| async move {
                Ok::<_, Refusal>(counted(mark(&server, &name, step, Which::All).await?))
            },
            move |State(server): Shared, Path(name): Path<String>, body: Body| async move {
                Ok::<_, Refusal>(counted(
                    mark(&server, &name, step, body::json::<Chosen>(body).await?.which()?).await?,
                ))
            },
            move |State(server): Shared, Path((name, id)): Path<(String, String)>| async move {
                Ok::<_, Refusal>(Json(
                    json!({"segmentStateChanged": mark(&server, &name, step, Which::Ids(vec![id])).await? > 0}),
                ))
            },
        )
    };
    let ((hide_all, hide_some, hide_one), (show_all, show_some, show_one)) =
        (marks(Step::MarkUnused), marks(Step::MarkUsed));
    let routes = with_slashes([
        ("/loadstatus", get(load_status)),
        ("/datasources", get(datasources)),
        ("/datasources/{name}", delete(hide_all).post(show_all)),
        ("/datasources/{name}/markUnused", post(hide_some)),
        ("/datasources/{name}/markUsed", post(show_some)),
        ("/datasources/{name}/segments", get(segments)),
        ("/datasources/{name}/segments/{id}", delete(hide_one).post(show_one)),
        ("/datasources/{name}/intervals/{interval}", delete(kill)),
        ("/rules/{name}", get(rules).post(set_rules)),
    ]);
    Router::new().nest("/druid/coordinator/v1", routes)
}

/// Other keys, such as `versions`, would narrow the choice, and so cannot be ignored.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Chosen {
    interval: Option<String>,
    segment_ids: Option<Vec<String>>,
}

impl Chosen {
    fn which(self) -> Result<Which> {
        match (self.interval, self.segment_ids) {
            (Some(interval), None) => interval.parse().map(Which::Interval),
            (None, Some(ids)) if !ids.is_empty() => Ok(Which::Ids(ids)),
            _ => Err(invalid!("give either an interval, or a list of segmentIds that is not empty")),
        }
    }
}

fn counted(changed: i64) -> Json<Value> {
    Json(json!({"numChangedSegments": changed}))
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
