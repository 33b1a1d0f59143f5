//! Splits a result into series: one for each column of values, times each set of keys.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};

use super::MAX_SERIES;
use super::roles::{Roles, identity};
use crate::error::{Result, bail};
use crate::render::{Values, grouped, visible};
use crate::shell::output::LastResult;
use crate::time::timestamp_type;

/// The most sets of keys that are searched for the largest series.
const MAX_GROUPS: usize = 10_000;

pub struct SeriesSet<'a> {
    result: &'a LastResult,
    pub roles: &'a Roles,
    /// Of the series that are drawn, in the order in which they first come.
    pub names: Vec<String>,
    /// For each set of keys and each column of values, the position in `names`.
    positions: HashMap<String, Vec<Option<usize>>>,
    pub left_out: usize,
}

/// One value of a series that is drawn.
pub struct Point<'a> {
    pub series: usize,
    /// Counts the rows of the whole result.
    pub row_number: usize,
    pub label: Cell<'a>,
    pub value: Cell<'a>,
}

#[derive(Clone, Copy)]
pub struct Cell<'a> {
    column: &'a Column<'a>,
    row: usize,
}

struct Column<'a> {
    values: Values<'a>,
    numbers: Option<Float64Array>,
}

/// A series that may be drawn.
struct Candidate {
    name: String,
    group: String,
    value: usize,
    /// Its greatest distance from zero.
    peak: f64,
}

impl<'a> SeriesSet<'a> {
    pub fn find(result: &'a LastResult, roles: &'a Roles) -> Result<Self> {
        let mut set = Self { result, roles, names: Vec::new(), positions: HashMap::new(), left_out: 0 };
        let candidates = set.candidates()?;
        let mut drawn: Vec<usize> = (0..candidates.len()).collect();
        drawn.sort_by(|a, b| candidates[*b].peak.total_cmp(&candidates[*a].peak));
        drawn.truncate(MAX_SERIES);
        drawn.sort_unstable();
        set.left_out = candidates.len() - drawn.len();
        for Candidate { name, group, value, .. } in drawn.into_iter().map(|at| &candidates[at]) {
            let positions =
                set.positions.entry(group.clone()).or_insert_with(|| vec![None; roles.values.len()]);
            positions[*value] = Some(set.names.len());
            set.names.push(name.clone());
        }
        Ok(set)
    }

    fn candidates(&self) -> Result<Vec<Candidate>> {
        let Roles { keys, values, .. } = self.roles;
        let mut candidates = Vec::new();
        let mut first_of_group = HashMap::new();
        for batch in self.result.batches() {
            let batch = batch?;
            let key_columns =
                keys.iter().map(|at| Values::new(batch.column(*at))).collect::<Result<Vec<_>>>()?;
            let columns =
                values.iter().map(|at| Column::new(batch.column(*at))).collect::<Result<Vec<_>>>()?;
            for row in 0..batch.num_rows() {
                let group = identity(&key_columns, row)?;
                let first = *first_of_group.entry(group.clone()).or_insert(candidates.len());
                if first == candidates.len() {
                    for value in 0..values.len() {
                        let name = self.series_name(&key_columns, row, value)?;
                        candidates.push(Candidate { name, group: group.clone(), value, peak: 0.0 });
                    }
                }
                for (candidate, column) in candidates[first..].iter_mut().zip(&columns) {
                    let number = Cell { column, row }.number().unwrap_or(0.0);
                    candidate.peak = candidate.peak.max(number.abs());
                }
            }
            if first_of_group.len() > MAX_GROUPS {
                bail!(
                    "the last result has over {} series, one for each {}; select fewer columns, or name the ones that matter after by",
                    grouped(MAX_GROUPS as u64),
                    self.column_names(keys)
                );
            }
        }
        Ok(candidates)
    }

    fn series_name(&self, key_columns: &[Values<'_>], row: usize, value: usize) -> Result<String> {
        let mut parts = key_columns.iter().map(|column| text_of(column, row)).collect::<Result<Vec<_>>>()?;
        if parts.is_empty() || self.roles.values.len() > 1 {
            parts.push(self.column_names(&[self.roles.values[value]]));
        }
        Ok(parts.join(", "))
    }

    pub fn column_names(&self, columns: &[usize]) -> String {
        let names: Vec<_> = columns.iter().map(|at| visible(self.result.schema.field(*at).name())).collect();
        names.join(", ")
    }

    pub fn title(&self) -> String {
        let Roles { label, values, keys, .. } = self.roles;
        let title = format!("{} by {}", self.column_names(values), self.column_names(&[*label]));
        if keys.is_empty() { title } else { format!("{title} and {}", self.column_names(keys)) }
    }

    /// A lone column of values needs none, since the title names it.
    pub fn has_legend(&self) -> bool {
        self.roles.values.len() > 1 || !self.roles.keys.is_empty()
    }

    pub fn is_over_time(&self) -> bool {
        self.result.schema.field(self.roles.label).data_type().is_temporal()
    }

    /// Reads the result once more, in its order.
    pub fn for_each_point(&self, mut visit: impl FnMut(Point<'_>) -> Result<()>) -> Result<()> {
        let Roles { label, keys, values, .. } = self.roles;
        let mut earlier_rows = 0;
        for batch in self.result.batches() {
            let batch = batch?;
            let key_columns =
                keys.iter().map(|at| Values::new(batch.column(*at))).collect::<Result<Vec<_>>>()?;
            let columns =
                values.iter().map(|at| Column::new(batch.column(*at))).collect::<Result<Vec<_>>>()?;
            let labels = Column::new(batch.column(*label))?;
            for row in 0..batch.num_rows() {
                let positions = self.positions.get(&identity(&key_columns, row)?);
                for (position, column) in positions.into_iter().flatten().zip(&columns) {
                    let Some(series) = *position else { continue };
                    let label = Cell { column: &labels, row };
                    visit(Point {
                        series,
                        row_number: earlier_rows + row,
                        label,
                        value: Cell { column, row },
                    })?;
                }
            }
            earlier_rows += batch.num_rows();
        }
        Ok(())
    }
}

impl<'a> Column<'a> {
    fn new(array: &'a ArrayRef) -> Result<Self> {
        let plain = match array.data_type() {
            DataType::Timestamp(..) | DataType::Date32 => {
                Some(cast(&cast(array, &timestamp_type())?, &DataType::Int64)?)
            }
            other => other.is_numeric().then(|| array.clone()),
        };
        let numbers = plain.map(|plain| cast(&plain, &DataType::Float64)).transpose()?;
        let numbers = numbers.map(|numbers| numbers.as_primitive::<Float64Type>().clone());
        Ok(Self { values: Values::new(array)?, numbers })
    }
}

impl Cell<'_> {
    /// If it is finite. A time is in microseconds since 1970.
    pub fn number(self) -> Option<f64> {
        let numbers = self.column.numbers.as_ref().filter(|numbers| numbers.is_valid(self.row))?;
        Some(numbers.value(self.row)).filter(|number| number.is_finite())
    }

    pub fn text(self) -> Result<String> {
        text_of(&self.column.values, self.row)
    }
}

fn text_of(values: &Values<'_>, row: usize) -> Result<String> {
    if values.is_null(row) {
        return Ok("NULL".into());
    }
    let mut text = String::new();
    values.write_text(row, &mut text)?;
    Ok(visible(&text).into_owned())
}
