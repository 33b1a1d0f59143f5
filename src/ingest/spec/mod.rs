//! Druid's task specs: `index_parallel`, `index`, `compact` and `kill`.
//!
//! As in Druid, a key that means nothing is ignored. A setting that would change the result and is
//! not built is refused by name.

mod block;
mod columns;
mod expression;
mod filter;
mod node;
mod objects;
mod rollup;
mod rows;
mod schema;
mod sketches;
mod source;
mod value;

use std::sync::Arc;

pub use rows::{Ingestion, Opened};
pub use schema::DataSchema;
pub use source::InputSource;
#[cfg(test)]
pub use {expression::Expression, value::Value};

use self::node::Node;
use self::source::InputFormat;
use crate::error::{Context, Result, bail};
use crate::storage::Stores;
use crate::time::{Granularity, Instant, Interval};

/// A spec file larger than this is not a spec.
const MAX_SPEC_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub struct Task {
    pub id: Option<String>,
    /// The spec's `type`.
    pub kind: String,
    pub table: String,
    pub work: Work,
}

#[derive(Debug)]
pub enum Work {
    Index(Arc<IndexTask>),
    /// Its schema depends on the table, so it is read later, by [`IndexTask::compaction`].
    Compact(Interval, serde_json::Value),
    Kill(KillTask),
}

#[derive(Debug)]
pub struct KillTask {
    pub interval: Interval,
    pub marks_first: bool,
    pub limit: Option<u64>,
    pub versions: Option<Vec<String>>,
    /// Segments that became unused after this are spared.
    pub unused_by: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Append,
    /// Of the chunks that receive rows.
    Overwrite,
    /// Of all the intervals.
    DropExisting,
}

#[derive(Debug)]
pub struct IndexTask {
    pub schema: DataSchema,
    pub source: InputSource,
    format: InputFormat,
    pub mode: Mode,
    pub clustered_by: Vec<String>,
    pub max_rows: Option<u64>,
    max_parse_exceptions: Option<u64>,
}

impl Task {
    pub fn read(path: &str, stores: &Stores) -> Result<Self> {
        let read = || {
            let input = super::Input::file(path.as_ref(), stores)?;
            if input.size > MAX_SPEC_BYTES {
                bail!("it is larger than the limit of {} MB", MAX_SPEC_BYTES >> 20);
            }
            let text =
                std::io::BufReader::new(input.open_text(&super::ReadOptions::default(), &Arc::default())?);
            Self::from_json(&serde_json::from_reader(text).context(|| "it is not valid JSON")?, stores)
        };
        read().context(|| format!("cannot use the spec {path}"))
    }

    /// Its own id, or else a new one.
    pub fn id_at(&self, created: Instant) -> String {
        let interval = if let Work::Kill(kill) = &self.work { Some(kill.interval) } else { None };
        self.id.clone().unwrap_or_else(|| Self::new_id(&self.kind, &self.table, interval, created))
    }

    /// Druid's form: `<type>_<table>_<8 letters>[_<start>_<end>]_<time>`.
    pub fn new_id(kind: &str, table: &str, interval: Option<Interval>, created: Instant) -> String {
        let letters: String =
            uuid::Uuid::new_v4().as_bytes()[..8].iter().map(|byte| char::from(b'a' + byte % 16)).collect();
        let interval =
            interval.map(|interval| format!("_{}_{}", interval.start(), interval.end())).unwrap_or_default();
        format!("{kind}_{table}_{letters}{interval}_{created}")
    }

    pub fn from_json(json: &serde_json::Value, stores: &Stores) -> Result<Self> {
        let root = Node::root(json);
        let kind = root.get("type").required_text()?;
        let table = if kind.starts_with("index") {
            root.get("spec").get("dataSchema").get("dataSource")
        } else {
            root.get("dataSource")
        };
        let work = match kind {
            "index" | "index_parallel" => {
                Work::Index(Arc::new(IndexTask::from_spec(&root.get("spec"), stores)?))
            }
            "kill" => Work::Kill(KillTask::from_spec(&root)?),
            "compact" => {
                let input = root.get("ioConfig").get("inputSpec");
                input.get("segments").refuse()?;
                root.get("segments").refuse()?;
                let interval = if input.is_absent() { root.get("interval") } else { input.get("interval") };
                Work::Compact(interval.required_parsed()?, json.clone())
            }
            other => {
                bail!("the task type {other} is not supported; use index_parallel, index, compact or kill")
            }
        };
        Ok(Self {
            id: root.get("id").text()?.map(str::to_owned),
            kind: kind.to_owned(),
            table: table.required_text()?.to_owned(),
            work,
        })
    }
}

impl KillTask {
    fn from_spec(root: &Node<'_>) -> Result<Self> {
        let task = Self {
            interval: root.get("interval").required_parsed()?,
            marks_first: root.get("markAsUnused").flag(false)?,
            limit: root.get("limit").positive()?,
            versions: (!root.get("versions").is_absent())
                .then(|| root.get("versions").texts())
                .transpose()?,
            unused_by: root.get("maxUsedStatusLastUpdatedTime").time()?,
        };
        if task.marks_first && (task.limit.is_some() || task.versions.is_some()) {
            bail!("markAsUnused cannot be used with limit or versions");
        }
        Ok(task)
    }
}

impl IndexTask {
    fn from_spec(spec: &Node<'_>, stores: &Stores) -> Result<Self> {
        let io = spec.get("ioConfig");
        io.get("firehose").refuse()?;
        let schema = DataSchema::from_spec(&spec.get("dataSchema"))?;
        let mode = match (io.get("appendToExisting").flag(false)?, io.get("dropExisting").flag(false)?) {
            (true, true) => bail!("appendToExisting and dropExisting cannot both be true"),
            (false, true) if schema.intervals.is_none() => {
                bail!("dropExisting needs granularitySpec.intervals, to say what to drop")
            }
            (false, true) => Mode::DropExisting,
            (true, false) => Mode::Append,
            (false, false) => Mode::Overwrite,
        };
        let source = InputSource::from_spec(&io.get("inputSource"), stores)?;
        let format = InputFormat::from_spec(&io.get("inputFormat"), source.has_files(), &schema)?;
        Self::tuned(schema, source, format, mode, &spec.get("tuningConfig"))
    }

    /// The task that compacts `interval` of a table. `current` describes the table as it is, and
    /// gives whatever the spec leaves out.
    pub fn compaction(
        spec: &serde_json::Value,
        table: &str,
        interval: Interval,
        current: DataSchema,
    ) -> Result<Self> {
        let root = Node::root(spec);
        let source = InputSource::Table { name: table.to_owned(), interval, filter: None };
        let task = Self::tuned(
            current.for_compaction(&root)?,
            source,
            InputFormat::default(),
            Mode::DropExisting,
            &root.get("tuningConfig"),
        )?;
        // A stored row that cannot be rewritten must fail the task, not vanish.
        Ok(Self { max_parse_exceptions: Some(0), ..task })
    }

    fn tuned(
        schema: DataSchema,
        source: InputSource,
        format: InputFormat,
        mode: Mode,
        tuning: &Node<'_>,
    ) -> Result<Self> {
        let partitions = tuning.get("partitionsSpec");
        let clustered_by = match partitions.get("type").text()? {
            None | Some("dynamic") => tuning.get("partitionDimensions").texts()?,
            Some("hashed" | "range") => partitions.get("partitionDimensions").texts()?,
            Some("single_dim") => {
                Vec::from_iter(partitions.get("partitionDimension").text()?.map(str::to_owned))
            }
            Some(other) => bail!(
                "the partitionsSpec type {other} is not supported; use dynamic, hashed, single_dim or range"
            ),
        };
        let limits = [
            partitions.get("maxRowsPerSegment"),
            partitions.get("targetRowsPerSegment"),
            tuning.get("maxRowsPerSegment"),
            tuning.get("targetPartitionSize"),
        ];
        // Older specs write -1 for a limit that is not set.
        let max_rows = limits
            .iter()
            .find(|limit| !limit.is_absent() && *limit.json != -1)
            .map_or(Ok(None), Node::positive)?;
        let is_strict = tuning.get("reportParseExceptions").flag(false)?;
        let max_parse_exceptions =
            if is_strict { Some(0) } else { tuning.get("maxParseExceptions").count()? };
        Ok(Self { schema, source, format, mode, clustered_by, max_rows, max_parse_exceptions })
    }
}

/// A granularity that may be left out. `all` is `Some(None)`.
fn granularity(node: &Node<'_>) -> Result<Option<Option<Granularity>>> {
    (!node.is_absent()).then(|| Granularity::from_json(node.json).context(|| &node.path)).transpose()
}
