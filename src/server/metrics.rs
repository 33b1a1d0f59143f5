//! `/metrics`, in Prometheus's text format: what the server has done since it started, and its tables now.

use std::sync::Arc;
use std::time::Instant;

use arrow::array::{Array, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus::core::Collector;
use prometheus::{
    GaugeVec, HistogramOpts, HistogramVec, IntCounterVec, Opts, Registry, TEXT_FORMAT, TextEncoder,
};

use super::{Refusal, Server};
use crate::error::{Error, ErrorKind, Result};

/// A table's name, and then a column for each of [`TABLE_GAUGES`].
const TABLES: &str = "SELECT datasource, version, numRows, numFiles, sizeInBytes, numUnusedFiles,
    epoch_ms(lastModified) / 1e3, versionsBehind, epoch_ms(behindSince) / 1e3 FROM sys.tables";

const TABLE_GAUGES: [(&str, &str); 8] = [
    ("lakesh_table_version", "The latest version."),
    ("lakesh_table_rows", "The rows that a query sees."),
    ("lakesh_table_segments", "The used segments."),
    ("lakesh_table_bytes", "The size of the used segments."),
    ("lakesh_table_unused_segments", "The unused segments."),
    ("lakesh_table_last_commit_timestamp_seconds", "The time of the latest commit."),
    ("lakesh_view_versions_behind", "The commits of its sources that a materialized view does not reflect."),
    ("lakesh_view_behind_since_timestamp_seconds", "The time of the first of those commits."),
];

/// The upper bounds of the histogram of request times, in seconds.
const DURATIONS: [f64; 9] = [0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0];

pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    durations: HistogramVec,
    loads: IntCounterVec,
    loaded_rows: IntCounterVec,
    upkeep_runs: IntCounterVec,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        let counter = |name, help, labels: &[&str]| {
            register(&registry, IntCounterVec::new(Opts::new(name, help), labels)?)
        };
        let durations =
            HistogramOpts::new("lakesh_http_request_duration_seconds", "The time until an answer starts.");
        Ok(Self {
            requests: counter(
                "lakesh_http_requests_total",
                "Requests, by route and status.",
                &["route", "status"],
            )?,
            durations: register(
                &registry,
                HistogramVec::new(durations.buckets(DURATIONS.into()), &["route"])?,
            )?,
            loads: counter(
                "lakesh_stream_loads_total",
                "Stream Loads, by the Status of their answers.",
                &["status"],
            )?,
            loaded_rows: counter(
                "lakesh_stream_load_rows_total",
                "The rows of those that succeeded.",
                &["fate"],
            )?,
            upkeep_runs: counter(
                "lakesh_upkeep_runs_total",
                "Runs of --clean-every and --refresh-every.",
                &["statement", "outcome"],
            )?,
            registry,
        })
    }

    /// Counts a Stream Load by its answer, which has one row.
    pub fn count_load(&self, reply: &RecordBatch) {
        let Some(status) = reply.column_by_name("Status").map(|it| it.as_string::<i32>().value(0)) else {
            return;
        };
        self.loads.with_label_values(&[status]).inc();
        for (fate, column) in [("loaded", "NumberLoadedRows"), ("filtered", "NumberFilteredRows")] {
            if let Some(rows) = reply.column_by_name(column).filter(|_| status == "Success") {
                let rows = rows.as_primitive::<arrow::datatypes::Int64Type>().value(0);
                self.loaded_rows.with_label_values(&[fate]).inc_by(rows as u64);
            }
        }
    }

    pub fn count_upkeep(&self, statement: &str, has_failed: bool) {
        self.upkeep_runs
            .with_label_values(&[statement, if has_failed { "failure" } else { "success" }])
            .inc();
    }
}

fn register<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> Result<C> {
    registry.register(Box::new(collector.clone()))?;
    Ok(collector)
}

/// Counts a request under its route's pattern, so that no path of a client's makes a new series.
pub async fn count_request(State(server): State<Arc<Server>>, request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().map_or("other", MatchedPath::as_str).to_owned();
    let started = Instant::now();
    let response = next.run(request).await;
    server.metrics.requests.with_label_values(&[&route, response.status().as_str()]).inc();
    server.metrics.durations.with_label_values(&[&route]).observe(started.elapsed().as_secs_f64());
    response
}

/// It takes no slot, so that it answers while the server is at its limits.
pub async fn report(State(server): State<Arc<Server>>) -> Result<impl IntoResponse, Refusal> {
    let _alone = server.scraping.lock().await;
    let mut work = server.start(None, |session| session.execute(TABLES)?.collect::<Result<Vec<_>>>());
    let tables = work.finish().await?;
    let mut families = server.metrics.registry.gather();
    families.extend(gauges(&server, &tables)?.gather());
    let text = TextEncoder::new().encode_to_string(&families).map_err(Error::from)?;
    Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text))
}

/// Made for each report, so that a dropped table leaves no series behind.
fn gauges(server: &Server, tables: &[RecordBatch]) -> Result<Registry> {
    let registry = Registry::new();
    let gauge =
        |name, help, labels: &[&str]| register(&registry, GaugeVec::new(Opts::new(name, help), labels)?);
    let running = gauge("lakesh_running_requests", "The requests that hold a slot.", &["kind"])?;
    let slots = [
        ("load", &server.loads, server.settings.max_loads),
        ("query", &server.queries, server.settings.max_queries),
    ];
    for (kind, free, all) in slots {
        running.with_label_values(&[kind]).set(f64::from(all) - free.available_permits() as f64);
    }
    for (at, (name, help)) in TABLE_GAUGES.into_iter().enumerate() {
        let gauge = gauge(name, help, &["datasource"])?;
        for batch in tables {
            let names = cast(batch.column(0), &DataType::Utf8)?;
            let values = cast(batch.column(at + 1), &DataType::Float64)?;
            for row in (0..batch.num_rows()).filter(|row| values.is_valid(*row)) {
                let value = values.as_primitive::<Float64Type>().value(row);
                gauge.with_label_values(&[names.as_string::<i32>().value(row)]).set(value);
            }
        }
    }
    Ok(registry)
}

impl From<prometheus::Error> for Error {
    fn from(cause: prometheus::Error) -> Self {
        Self::new(ErrorKind::Internal, format!("a fault in lakesh: {cause}"))
    }
}
