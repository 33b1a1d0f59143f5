//! A spec's `dataSchema`: what to make of each input row.

use std::collections::HashSet;

use arrow::datatypes::DataType;

use super::expression::Expression;
use super::filter::Filter;
use super::granularity;
use super::node::Node;
use super::sketches::SketchMetric;
use crate::error::{Result, bail};
use crate::table::schema::same_name;
use crate::table::{Definition, Grain};
use crate::time::{Granularity, Instant, Interval, IntervalSet, TimeFormat};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    String,
    Long,
    Float,
    Double,
    /// Kept as JSON text.
    Json,
    /// Whatever the values turn out to be.
    Auto,
    /// The type that the source table gives it.
    Stored,
}

#[derive(Clone, Debug)]
pub struct Dimension {
    pub name: String,
    pub kind: Kind,
    /// Whether the elements of a list are sorted, and whether repeats are then dropped.
    pub sorts: bool,
    pub is_set: bool,
    /// Whether its values chose its kind.
    pub is_discovered: bool,
}

impl Dimension {
    pub fn new(name: &str, kind: Kind) -> Self {
        Self {
            name: name.to_owned(),
            kind,
            sorts: kind == Kind::String,
            is_set: false,
            is_discovered: kind == Kind::Auto,
        }
    }

    fn from_spec(node: &Node<'_>, default: Kind) -> Result<Self> {
        if let Some(name) = node.json.as_str() {
            return Ok(Self::new(name, default));
        }
        let kind = match node.get("type").text()?.map(str::to_lowercase).as_deref() {
            None | Some("string") => Kind::String,
            Some("long") => Kind::Long,
            Some("float") => Kind::Float,
            Some("double") => Kind::Double,
            Some("json") => Kind::Json,
            Some("auto") => Kind::Auto,
            Some(other) => bail!(
                "{}: the dimension type {other} is not supported; use string, long, float, double, json or auto",
                node.path
            ),
        };
        let handling = node.get("multiValueHandling").text()?.unwrap_or("sorted_array").to_lowercase();
        Ok(Self {
            sorts: kind == Kind::String && handling != "array",
            is_set: handling == "sorted_set",
            ..Self::new(node.get("name").required_text()?, kind)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aggregate {
    Count,
    Sum,
    Min,
    Max,
    First,
    Last,
    Sketch(SketchMetric),
}

#[derive(Debug)]
pub struct Metric {
    pub name: String,
    /// Druid's name for it, such as `longSum`.
    pub type_name: String,
    pub(super) aggregate: Aggregate,
    pub(super) kind: Kind,
    pub(super) field: String,
    pub(super) expression: Option<Expression>,
    /// Rows that fail it add nothing.
    pub(super) filter: Option<Filter>,
}

impl Metric {
    /// `settings` is its object in the spec.
    fn new(name: &str, type_name: &str, field: &str, settings: &Node<'_>) -> Result<Self> {
        let kinds = [
            ("long", Kind::Long),
            ("double", Kind::Double),
            ("float", Kind::Float),
            ("string", Kind::String),
        ];
        let (kind, aggregate) = match kinds
            .iter()
            .find_map(|(prefix, kind)| Some((*kind, type_name.strip_prefix(prefix)?)))
        {
            None if let Some(sketch) = SketchMetric::of(type_name, settings)? => {
                (Kind::Stored, Aggregate::Sketch(sketch))
            }
            None if type_name == "count" => (Kind::Long, Aggregate::Count),
            Some((kind, "First" | "Any")) => (kind, Aggregate::First),
            Some((kind, "Last")) => (kind, Aggregate::Last),
            Some((kind, "Sum")) if kind != Kind::String => (kind, Aggregate::Sum),
            Some((kind, "Min")) if kind != Kind::String => (kind, Aggregate::Min),
            Some((kind, "Max")) if kind != Kind::String => (kind, Aggregate::Max),
            _ => bail!(
                "the metric type {type_name} is not supported; use count, a Sum, Min, Max, First or Last, HLLSketchBuild, thetaSketch or quantilesDoublesSketch"
            ),
        };
        Ok(Self {
            name: name.to_owned(),
            type_name: type_name.to_owned(),
            aggregate,
            kind,
            field: field.to_owned(),
            expression: None,
            filter: None,
        })
    }

    pub(super) fn data_type(&self) -> DataType {
        if matches!(self.aggregate, Aggregate::Sketch(_)) { DataType::Binary } else { self.kind.data_type() }
    }

    fn from_spec(node: &Node<'_>) -> Result<Self> {
        let type_name = node.get("type").required_text()?;
        if type_name == "filtered" {
            let mut inner = Self::from_spec(&node.get("aggregator"))?;
            inner.name = node.get("name").text()?.map_or(inner.name, str::to_owned);
            inner.filter = Some(Filter::And(
                inner.filter.into_iter().chain([Filter::from_spec(&node.get("filter"))?]).collect(),
            ));
            return Ok(inner);
        }
        node.get("timeColumn").refuse()?;
        let mut metric = Self::new(
            node.get("name").required_text()?,
            type_name,
            node.get("fieldName").text()?.unwrap_or_default(),
            node,
        )?;
        metric.expression = node.get("expression").parsed()?;
        if metric.aggregate != Aggregate::Count && metric.field.is_empty() && metric.expression.is_none() {
            return Err(node.get("fieldName").missing());
        }
        Ok(metric)
    }

    /// The metric that merges stored values of this one: a count is summed.
    fn merging(self) -> Self {
        let aggregate = if self.aggregate == Aggregate::Count { Aggregate::Sum } else { self.aggregate };
        Self { aggregate, field: self.name.clone(), expression: None, filter: None, ..self }
    }
}

#[derive(Debug)]
pub struct DataSchema {
    pub(super) time_field: String,
    pub(super) time_format: TimeFormat,
    pub(super) missing_time: Option<Instant>,
    pub(super) dimensions: Vec<Dimension>,
    /// The kind that other fields get as dimensions; `None` if they are left out.
    pub(super) discovers: Option<Kind>,
    pub(super) exclusions: Vec<String>,
    pub metrics: Vec<Metric>,
    pub(super) transforms: Vec<(String, Expression)>,
    pub(super) filter: Option<Filter>,
    /// `None` is `all`.
    pub segment_granularity: Option<Granularity>,
    /// `None` leaves times as they are, and `Some(None)` is `all`.
    pub(super) query_granularity: Option<Option<Granularity>>,
    pub rolls_up: bool,
    /// Widened to whole chunks.
    pub intervals: Option<IntervalSet>,
}

impl DataSchema {
    pub(super) fn from_spec(node: &Node<'_>) -> Result<Self> {
        node.get("parser").refuse()?;
        node.get("dataSource").required_text()?;
        let (time, grains) = (node.get("timestampSpec"), node.get("granularitySpec"));
        if grains.get("type").text()?.is_some_and(|kind| kind != "uniform") {
            grains.get("type").refuse()?;
        }
        let segment_granularity =
            granularity(&grains.get("segmentGranularity"))?.unwrap_or(Some("day".parse()?));
        let intervals: Vec<Interval> =
            grains.get("intervals").items()?.iter().map(Node::required_parsed).collect::<Result<_>>()?;
        let widen = |interval: &Interval| {
            segment_granularity.as_ref().map_or(Interval::ALL, |grain| grain.widen(*interval))
        };
        let transform = |node: &Node<'_>| {
            Ok((node.get("name").required_text()?.to_owned(), node.get("expression").required_parsed()?))
        };
        let mut schema = Self {
            time_field: time.get("column").text()?.unwrap_or("timestamp").to_owned(),
            time_format: time.get("format").parsed()?.unwrap_or(TimeFormat::Auto),
            missing_time: time.get("missingValue").time()?,
            dimensions: Vec::new(),
            discovers: None,
            exclusions: Vec::new(),
            metrics: node.get("metricsSpec").items()?.iter().map(Metric::from_spec).collect::<Result<_>>()?,
            transforms: node
                .get("transformSpec")
                .get("transforms")
                .items()?
                .iter()
                .map(transform)
                .collect::<Result<_>>()?,
            filter: Filter::optional(&node.get("transformSpec").get("filter"))?,
            query_granularity: granularity(&grains.get("queryGranularity"))?,
            rolls_up: grains.get("rollup").flag(true)?,
            intervals: (!intervals.is_empty()).then(|| intervals.iter().map(widen).collect()),
            segment_granularity,
        };
        schema.read_dimensions(&node.get("dimensionsSpec"))?;
        schema.checked()
    }

    fn read_dimensions(&mut self, node: &Node<'_>) -> Result<()> {
        if !node.get("spatialDimensions").items()?.is_empty() {
            node.get("spatialDimensions").refuse()?;
        }
        let is_typed = node.get("useSchemaDiscovery").flag(false)?;
        self.dimensions = node
            .get("dimensions")
            .items()?
            .iter()
            .map(|node| Dimension::from_spec(node, Kind::String))
            .collect::<Result<_>>()?;
        self.exclusions = node.get("dimensionExclusions").texts()?;
        let discovers =
            is_typed || self.dimensions.is_empty() || node.get("includeAllDimensions").flag(false)?;
        self.discovers = discovers.then_some(if is_typed { Kind::Auto } else { Kind::String });
        Ok(())
    }

    fn checked(self) -> Result<Self> {
        let mut seen = HashSet::from([Grain::DEFAULT_COLUMN.to_owned()]);
        let mut names = self
            .dimensions
            .iter()
            .map(|dimension| &dimension.name)
            .chain(self.metrics.iter().map(|metric| &metric.name));
        if let Some(twice) = names.find(|name| !seen.insert(name.to_lowercase())) {
            bail!("the name {twice} is used twice among __time, the dimensions and the metrics");
        }
        Ok(self)
    }

    /// The schema that rewrites a table's rows as they are.
    pub fn of_table(
        definition: &Definition,
        segment_granularity: Option<Granularity>,
        rolls_up: bool,
    ) -> Result<Self> {
        let (known, mut dimensions, mut metrics) = (definition.metrics(), Vec::new(), Vec::new());
        let time_field =
            definition.layout.grain.as_ref().map_or(Grain::DEFAULT_COLUMN, |grain| &grain.column);
        for field in definition.fields.iter().filter(|field| !same_name(&field.name, time_field)) {
            match known.get(&field.name) {
                Some(type_name) => metrics.push(
                    Metric::new(&field.name, type_name, "", &Node::root(&serde_json::Value::Null))?.merging(),
                ),
                None => dimensions.push(Dimension::new(&field.name, Kind::Stored)),
            }
        }
        Ok(Self {
            time_field: time_field.to_owned(),
            time_format: TimeFormat::Auto,
            missing_time: None,
            dimensions,
            discovers: None,
            exclusions: Vec::new(),
            metrics,
            transforms: Vec::new(),
            filter: None,
            segment_granularity,
            query_granularity: None,
            rolls_up,
            intervals: None,
        })
    }

    /// A table's own schema, with what a `compact` spec changes.
    pub(super) fn for_compaction(mut self, spec: &Node<'_>) -> Result<Self> {
        let grains = spec.get("granularitySpec");
        let asked =
            granularity(&grains.get("segmentGranularity"))?.or(granularity(&spec.get("segmentGranularity"))?);
        self.segment_granularity = asked.unwrap_or(self.segment_granularity);
        self.query_granularity = granularity(&grains.get("queryGranularity"))?;
        self.rolls_up = grains.get("rollup").flag(self.rolls_up)?;
        self.filter = Filter::optional(&spec.get("transformSpec").get("filter"))?;
        if !spec.get("metricsSpec").is_absent() {
            let stored = std::mem::take(&mut self.metrics);
            let dimensions: Vec<String> =
                self.dimensions.iter().map(|dimension| dimension.name.clone()).collect();
            let is_column = |name: &str| {
                dimensions
                    .iter()
                    .chain(stored.iter().map(|known| &known.name))
                    .any(|known| same_name(known, name))
            };
            for node in spec.get("metricsSpec").items()? {
                let metric = Metric::from_spec(&node)?;
                self.dimensions.retain(|dimension| !same_name(&dimension.name, &metric.name));
                // The spec that loaded the table names input fields, which are gone by now.
                let reads_column = is_column(&metric.field)
                    || metric
                        .expression
                        .iter()
                        .flat_map(|expression| &expression.fields)
                        .any(|field| is_column(field));
                self.metrics.push(if !reads_column && stored.iter().any(|known| known.name == metric.name) {
                    metric.merging()
                } else {
                    metric
                });
            }
        }
        let (listed, excluded) = (
            spec.get("dimensionsSpec").get("dimensions").items()?,
            spec.get("dimensionsSpec").get("dimensionExclusions").texts()?,
        );
        self.dimensions.retain(|dimension| !excluded.iter().any(|name| same_name(name, &dimension.name)));
        if !listed.is_empty() {
            self.dimensions =
                listed.iter().map(|node| Dimension::from_spec(node, Kind::Stored)).collect::<Result<_>>()?;
        }
        self.checked()
    }

    /// Whether discovery must leave a field out.
    pub(super) fn excludes(&self, field: &str) -> bool {
        let dimensions = self.dimensions.iter().map(|dimension| &dimension.name);
        let metrics = self.metrics.iter().flat_map(|metric| {
            [&metric.name, &metric.field]
                .into_iter()
                .chain(metric.expression.iter().flat_map(|expression| &expression.fields))
        });
        let mut names = dimensions.chain(metrics).chain(&self.exclusions).chain([&self.time_field]);
        field.is_empty()
            || same_name(field, Grain::DEFAULT_COLUMN)
            || names.any(|name| same_name(name, field))
    }
}

impl Kind {
    /// The type of a column of single values of this kind.
    pub fn data_type(self) -> DataType {
        match self {
            Self::Long => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            _ => DataType::Utf8,
        }
    }
}
