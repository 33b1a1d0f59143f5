//! How a table's rows are cut into segments and ordered inside them.

use std::collections::BTreeMap;
use std::fmt;

use super::schema::{DataType, StructField, column_position, quote_name, sql_type};
use super::{Properties, Snapshot};
use crate::error::{Context, Result, bail};
use crate::time::{Granularity, Instant, Interval};

const GRANULARITY: &str = "lakesh.granularity";
const TIME_COLUMN: &str = "lakesh.time.column";
const CLUSTERED_BY: &str = "lakesh.clustered.by";

/// Cuts a table into time chunks by one of its columns.
#[derive(Clone, Debug, PartialEq)]
pub struct Grain {
    pub granularity: Granularity,
    pub column: String,
}

impl Grain {
    pub const DEFAULT_COLUMN: &str = "__time";
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout {
    pub grain: Option<Grain>,
    /// Delta's partition columns. A table has these or a grain, not both.
    pub partition_columns: Vec<String>,
    pub clustered_by: Vec<String>,
}

impl Layout {
    /// The table properties that hold a layout.
    pub const PROPERTIES: [&str; 3] = [GRANULARITY, TIME_COLUMN, CLUSTERED_BY];

    /// Reads a table's layout, less any part whose column another tool has since taken away.
    pub(super) fn read(
        properties: &Properties,
        partition_columns: &[String],
        fields: &[StructField],
    ) -> Self {
        let field = |name: &str| fields.iter().find(|field| field.name == name);
        let grain = || {
            let column = field(properties.get(TIME_COLUMN)?).filter(|field| is_time(field))?;
            Some(Grain {
                granularity: properties.get(GRANULARITY)?.parse().ok()?,
                column: column.name.clone(),
            })
        };
        let mut clustered_by: Vec<String> =
            properties.get(CLUSTERED_BY).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        clustered_by.retain(|name| field(name).is_some());
        Self { grain: grain(), partition_columns: partition_columns.to_vec(), clustered_by }
    }

    pub(super) fn write(&self, properties: &mut Properties) {
        properties.retain(|key, _| !Self::PROPERTIES.contains(&key.as_str()));
        if let Some(grain) = &self.grain {
            properties.insert(GRANULARITY.into(), grain.granularity.to_string());
            properties.insert(TIME_COLUMN.into(), grain.column.clone());
        }
        if !self.clustered_by.is_empty() {
            properties
                .insert(CLUSTERED_BY.into(), serde_json::Value::from(self.clustered_by.clone()).to_string());
        }
    }

    /// Checks the layout against a table's columns, and spells their names as the table does.
    pub fn bound_to(mut self, fields: &[StructField]) -> Result<Self> {
        if let Some(grain) = &mut self.grain {
            let at = column_position(fields, &grain.column).map_err(|error| {
                error
                    .context("cannot cut the table by time")
                    .note("Name the time column, as in PARTITIONED BY DAY(created)")
            })?;
            if !is_time(&fields[at]) {
                let found = super::schema::arrow_column(&fields[at], &|_, field| field)?;
                bail!(
                    "the time column {} is {}; cast it to TIMESTAMP",
                    grain.column,
                    sql_type(found.data_type())
                );
            }
            grain.column = fields[at].name.clone();
        }
        for (names, clause) in
            [(&mut self.partition_columns, "PARTITIONED BY"), (&mut self.clustered_by, "CLUSTERED BY")]
        {
            for at in 0..names.len() {
                let field = &fields[column_position(fields, &names[at]).context(|| clause)?];
                if !matches!(field.data_type, DataType::Primitive(_)) {
                    bail!(
                        "{clause} cannot use {}: it takes strings, numbers, booleans, dates and times",
                        field.name
                    );
                }
                if names[..at].contains(&field.name) {
                    bail!("{clause} names {} twice", field.name);
                }
                names[at] = field.name.clone();
            }
        }
        if self.partition_columns.len() == fields.len() {
            bail!("PARTITIONED BY cannot use every column: the files would hold none");
        }
        Ok(self)
    }

    /// Whether both cut by the same columns, if perhaps by other grains.
    pub fn cuts_like(&self, other: &Self) -> bool {
        let time = |layout: &Self| layout.grain.as_ref().map(|grain| grain.column.clone());
        self.partition_columns == other.partition_columns && time(self) == time(other)
    }

    /// The columns that order the rows of a segment.
    pub fn sort_columns(&self) -> impl Iterator<Item = &String> {
        self.clustered_by.iter().chain(self.grain.as_ref().map(|grain| &grain.column))
    }
}

fn is_time(field: &StructField) -> bool {
    [DataType::TIMESTAMP, DataType::TIMESTAMP_NTZ, DataType::DATE].contains(&field.data_type)
}

impl fmt::Display for Layout {
    /// The clause that would give this layout.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list =
            |names: &[String]| names.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(", ");
        match &self.grain {
            Some(Grain { granularity, column }) => match (granularity.to_string(), quote_name(column)) {
                (name, column) if !name.chars().all(|c| c.is_ascii_uppercase() || c == '_') => {
                    write!(f, "PARTITIONED BY TIME_FLOOR({column}, '{name}')")?
                }
                (name, column) if column == Grain::DEFAULT_COLUMN => write!(f, "PARTITIONED BY {name}")?,
                (name, column) => write!(f, "PARTITIONED BY {name}({column})")?,
            },
            None if self.partition_columns.is_empty() => f.write_str("PARTITIONED BY ALL")?,
            None => write!(f, "PARTITIONED BY ({})", list(&self.partition_columns))?,
        }
        if !self.clustered_by.is_empty() {
            write!(f, " CLUSTERED BY {}", list(&self.clustered_by))?;
        }
        Ok(())
    }
}

/// Gives each time its chunk.
#[derive(Clone, Debug, Default)]
pub struct Chunker {
    /// Chunks that take the rows inside them whatever the grain says, by their start.
    existing: BTreeMap<Instant, Interval>,
}

impl Chunker {
    /// As in Druid, rows that are added to a chunk keep its width.
    pub fn continuing(snapshot: &Snapshot) -> Self {
        let chunks =
            snapshot.segments.iter().filter(|segment| segment.is_tagged).map(|segment| segment.id.interval);
        Self {
            existing: chunks
                .filter(|chunk| *chunk != Interval::ALL)
                .map(|chunk| (chunk.start(), chunk))
                .collect(),
        }
    }

    pub fn only(chunk: Interval) -> Self {
        Self { existing: BTreeMap::from([(chunk.start(), chunk)]) }
    }

    /// The chunk of `time`, and a stretch of time around it that is sure to have the same chunk.
    pub(super) fn chunk(&self, time: Instant, granularity: &Granularity) -> (Interval, Interval) {
        let before = self.existing.range(..=time).next_back().map(|(_, chunk)| *chunk);
        let chunk = before.filter(|chunk| chunk.contains(time)).unwrap_or_else(|| granularity.bucket(time));
        let from = before
            .map_or(Instant::MIN, |before| if before.contains(time) { before.start() } else { before.end() });
        let until =
            self.existing.range(time.plus_micros(1)..).next().map_or(Instant::MAX, |(start, _)| *start);
        (chunk, Interval::new(chunk.start().max(from), chunk.end().min(until)).unwrap_or(chunk))
    }
}
