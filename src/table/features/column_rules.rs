//! What a column's metadata says of its values: a default, an expression that generates them, an
//! identity sequence, or an invariant. Each expression is text in Spark's SQL.

use delta_kernel::schema::MetadataValue;

use crate::error::{Result, damaged};
use crate::table::schema::{DataType, StructField, metadata_number, metadata_text};

pub const DEFAULT: &str = "CURRENT_DEFAULT";
pub const GENERATION: &str = "delta.generationExpression";
pub const INVARIANT: &str = "delta.invariants";

const START: &str = "delta.identity.start";
const STEP: &str = "delta.identity.step";
const HIGH_WATER_MARK: &str = "delta.identity.highWaterMark";
const ALLOWS_EXPLICIT: &str = "delta.identity.allowExplicitInsert";

/// Whether a write that gives a column no value gets one other than NULL.
pub fn fills_itself(field: &StructField) -> bool {
    field.metadata.contains_key(DEFAULT) || is_generated_or_identity(field)
}

pub fn is_generated_or_identity(field: &StructField) -> bool {
    is_generated(field) || Identity::of(field).is_some()
}

pub fn is_generated(field: &StructField) -> bool {
    field.metadata.contains_key(GENERATION)
}

/// The invariants of a column and of the structs in it. They name their fields by whole paths.
pub fn invariants(field: &StructField) -> Result<Vec<String>> {
    let mut found = Vec::new();
    if let Some(json) = metadata_text(field, INVARIANT) {
        let parsed: serde_json::Value = serde_json::from_str(&json).unwrap_or_default();
        let text = parsed["expression"]["expression"].as_str();
        found.push(text.ok_or_else(|| damaged!("the invariant of {} is malformed", field.name))?.to_owned());
    }
    if let DataType::Struct(fields) = &field.data_type {
        for inner in fields.fields() {
            found.extend(invariants(inner)?);
        }
    }
    Ok(found)
}

/// The sequence of an identity column: `start`, `start + step`, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub start: i64,
    /// Never 0.
    pub step: i64,
    /// The value furthest along the sequence that a row has had.
    pub high_water_mark: Option<i64>,
    /// Whether a write may give values of its own.
    pub allows_explicit: bool,
}

impl Identity {
    pub fn of(field: &StructField) -> Option<Self> {
        Some(Self {
            start: metadata_number(field, START)?,
            step: metadata_number(field, STEP).filter(|step| *step != 0).unwrap_or(1),
            high_water_mark: metadata_number(field, HIGH_WATER_MARK),
            allows_explicit: metadata_text(field, ALLOWS_EXPLICIT).is_some_and(|allows| allows == "true"),
        })
    }

    pub fn store_in(self, field: &mut StructField) {
        let numbers =
            [(START, Some(self.start)), (STEP, Some(self.step)), (HIGH_WATER_MARK, self.high_water_mark)];
        for (key, number) in numbers {
            field.metadata.extend(number.map(|number| (key.to_owned(), MetadataValue::Number(number))));
        }
        field.metadata.insert(ALLOWS_EXPLICIT.into(), MetadataValue::Boolean(self.allows_explicit));
    }

    /// Notes that a row has `value`, so that the sequence goes on beyond it.
    pub fn go_beyond(&mut self, value: i64) {
        let is_further = |mark: i64| if self.step > 0 { value > mark } else { value < mark };
        if self.high_water_mark.map_or(value == self.start || is_further(self.start), is_further) {
            self.high_water_mark = Some(value);
        }
    }

    /// Takes the first value of the sequence beyond the mark. `None` if that is no `BIGINT`.
    pub fn take_next(&mut self) -> Option<i64> {
        let start = i128::from(self.start);
        let step = i128::from(self.step);
        let steps_to = |mark: i64| ((i128::from(mark) - start) * step.signum()).div_euclid(step.abs());
        let steps = self.high_water_mark.map_or(0, |mark| (steps_to(mark) + 1).max(0));
        let next = i64::try_from(start + steps * step).ok()?;
        self.high_water_mark = Some(next);
        Some(next)
    }
}
