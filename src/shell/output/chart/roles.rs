//! Decides what each column is for, where the arguments do not say.
//!
//! A *wide* result has a column of numbers for each series. A *long* one, such as day, country and
//! count, has *key* columns whose values name the series. Its first rows show which kind a result is.

use std::collections::HashSet;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Fields};

use super::MAX_SERIES;
use super::request::{Kind, Request};
use crate::error::{Result, bail};
use crate::render::Values;
use crate::shell::output::LastResult;

const SAMPLE_ROWS: usize = 50_000;

/// Columns are given by their positions.
#[derive(Debug)]
pub struct Roles {
    pub kind: Kind,
    /// What the bars are called, or what the lines run along.
    pub label: usize,
    pub values: Vec<usize>,
    pub keys: Vec<usize>,
}

impl Roles {
    pub fn choose(request: &Request, result: &LastResult) -> Result<Self> {
        let sample = Sample::of(result)?;
        let fields = &sample.fields;
        let free: Vec<usize> = (0..fields.len()).filter(|at| !request.by.contains(at)).collect();
        let (label, named_values) = match request.columns.as_slice() {
            [label, values @ ..] if !values.is_empty() => (*label, values),
            [label] if !sample.is_number(*label) => (*label, &[][..]),
            values => (sample.label_among(&free, values, request.kind)?, values),
        };
        let kind = request.kind.unwrap_or(if sample.is_time(label) { Kind::Line } else { Kind::Bar });
        let mut values = named_values.to_vec();
        if values.is_empty() {
            values = sample.values_among(&free, label);
        }
        if let Some(other) = values.iter().find(|at| !sample.is_number(**at)) {
            let name = fields[*other].name();
            bail!(
                "\\chart needs a column of numbers, and {name} is not one; for a series for each {name}, put by before it"
            );
        }
        let Some(&last_value) = values.last() else {
            bail!("\\chart needs a column of numbers, such as a count")
        };
        if kind == Kind::Line && !sample.is_time(label) && !sample.is_number(label) {
            bail!(
                "a line needs a column of times or numbers to run along, and {} is neither",
                fields[label].name()
            );
        }

        let mut keys = request.by.clone();
        if keys.is_empty() {
            let is_spare = |at: &usize| *at != label && *at != last_value && !named_values.contains(at);
            let spare: Vec<usize> = free.iter().copied().filter(is_spare).collect();
            keys = sample.keys_among(&spare, label, kind)?;
            values.retain(|at| !keys.contains(at));
        }
        Ok(Self { kind, label, values, keys })
    }
}

/// The first rows of a result.
struct Sample {
    fields: Fields,
    batches: Vec<RecordBatch>,
    rows: usize,
}

impl Sample {
    fn of(result: &LastResult) -> Result<Self> {
        let mut sample = Self { fields: result.schema.fields().clone(), batches: Vec::new(), rows: 0 };
        for batch in result.batches() {
            let batch = batch?;
            sample.rows += batch.num_rows();
            sample.batches.push(batch);
            if sample.rows >= SAMPLE_ROWS {
                break;
            }
        }
        Ok(sample)
    }

    fn is_number(&self, column: usize) -> bool {
        self.fields[column].data_type().is_numeric()
    }

    fn is_time(&self, column: usize) -> bool {
        matches!(self.fields[column].data_type(), DataType::Timestamp(..) | DataType::Date32)
    }

    /// How many different rows these columns have.
    fn distinct(&self, columns: &[usize]) -> Result<usize> {
        let mut seen = HashSet::new();
        for batch in &self.batches {
            let values =
                columns.iter().map(|at| Values::new(batch.column(*at))).collect::<Result<Vec<_>>>()?;
            for row in 0..batch.num_rows() {
                seen.insert(identity(&values, row)?);
            }
        }
        Ok(seen.len())
    }

    fn repeats(&self, columns: &[usize]) -> Result<bool> {
        Ok(self.distinct(columns)? < self.rows)
    }

    /// The first column that is not a number. But if its values repeat it may name the series, as in
    /// country, day and count; then a time is taken, or a first column that repeats too, such as an hour.
    fn label_among(&self, free: &[usize], values: &[usize], kind: Option<Kind>) -> Result<usize> {
        let others: Vec<usize> = free.iter().copied().filter(|at| !values.contains(at)).collect();
        let first = others.first().copied().unwrap_or(0);
        let time = others.iter().copied().find(|at| self.is_time(*at));
        let Some(plain) = others.iter().copied().find(|at| !self.is_number(*at)) else { return Ok(first) };
        let numbers = free.iter().filter(|at| self.is_number(**at)).count();
        let number = others.iter().copied().find(|at| self.is_number(*at) && numbers > 1);
        if kind == Some(Kind::Line) {
            return Ok(time.or(number).unwrap_or(plain));
        }
        if !self.repeats(&[plain])? {
            return Ok(plain);
        }
        Ok(match (time, number) {
            (Some(time), _) => time,
            (None, Some(number)) if number == first && self.repeats(&[number])? => number,
            _ => plain,
        })
    }

    /// The numbers after the label, or failing those, before it. In id, name and score, the id is no value.
    fn values_among(&self, free: &[usize], label: usize) -> Vec<usize> {
        let numbers = free.iter().copied().filter(|at| self.is_number(*at));
        let (after, others): (Vec<usize>, Vec<usize>) = numbers.partition(|at| *at > label);
        match others.as_slice() {
            _ if !after.is_empty() => after,
            [_] => others,
            _ => others.into_iter().filter(|at| *at != label).collect(),
        }
    }

    /// The columns that tell the series of a long result apart.
    fn keys_among(&self, spare: &[usize], label: usize, kind: Kind) -> Result<Vec<usize>> {
        // Bars are not joined, so with a label for each they need no more.
        if kind == Kind::Bar && !self.repeats(&[label])? {
            return Ok(Vec::new());
        }
        let mut keys = Vec::new();
        for at in spare.iter().copied().filter(|at| !self.is_number(*at)) {
            // One that differs in each of many rows only describes its row.
            if self.rows <= MAX_SERIES || self.repeats(&[at])? {
                keys.push(at);
            }
        }
        // In raw events most rows have a time and details of their own, and would each be a series.
        let mostly_differs =
            |columns: &[usize]| self.distinct(columns).map(|count| count > MAX_SERIES.max(self.rows / 2));
        if mostly_differs(&keys)? && mostly_differs(&[label])? {
            return Ok(Vec::new());
        }
        // A whole number, such as a shop's id, is a key only if the points cannot be told apart without it.
        let has_collisions = |keys: &[usize]| self.repeats(&[&[label], keys].concat());
        let mut more = keys.clone();
        for at in spare.iter().copied().filter(|at| self.fields[*at].data_type().is_integer()) {
            if has_collisions(&more)? && self.repeats(&[at])? {
                more.push(at);
            }
        }
        Ok(if has_collisions(&more)? { keys } else { more })
    }
}

/// A text that two rows share only if they have the same values.
pub fn identity(columns: &[Values<'_>], row: usize) -> Result<String> {
    let mut text = String::new();
    for values in columns {
        values.write_json(row, &mut text)?;
        text.push(',');
    }
    Ok(text)
}
