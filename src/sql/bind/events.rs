//! The arguments of the functions of events: `window_funnel`, `retention`, `sequence_count` and `sessionize`.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{self as df, Operator, lit};

use super::Binder;
use super::aggregate::Modifiers;
use crate::error::{Result, bail, invalid};
use crate::sql::functions::Notice;
use crate::sql::functions::events::{CONDITION_BITS, MAX_CONDITIONS, Mode, Sequence, loses_a_match};
use crate::sql::typing::{self, Typed};
use crate::time::timestamp_type;

pub const EVENT_AGGREGATES: &[&str] = &["window_funnel", "sequence_count", "retention"];

const SECOND_MICROS: i64 = 1_000_000;

static LOST_MATCH: Notice = Notice {
    kernel: &CONDITION_BITS,
    has_cause: loses_a_match,
    warning: "rows that meet one condition were left out because another is NULL for them; to keep them, write that one as (condition) IS TRUE",
};

/// Times as whole numbers.
pub struct Ticks {
    pub value: Typed,
    /// How many make a second. A time that is a number already counts in seconds.
    second: i64,
}

impl Ticks {
    pub fn of(time: Typed) -> Result<Self> {
        match &time.data_type {
            integer if integer.is_integer() => {
                Ok(Self { value: typing::cast(time, &DataType::Int64)?, second: 1 })
            }
            point if typing::is_point(point) => {
                Ok(Self { value: as_stored(typing::cast(time, &timestamp_type())?), second: SECOND_MICROS })
            }
            other => Err(typing::mismatch("a function of events", [other])),
        }
    }

    /// An interval or a number of seconds, in the same unit.
    pub fn length(&self, length: Typed) -> Result<Typed> {
        if typing::is_span(&length.data_type) && self.second == SECOND_MICROS {
            return Ok(as_stored(typing::comparable(length)?).folded());
        }
        if !length.data_type.is_numeric() {
            return Err(typing::mismatch("a function of events", [&length.data_type]));
        }
        let ticks = typing::arithmetic(length, Operator::Multiply, Typed::literal(self.second))?;
        Ok(typing::cast(ticks, &DataType::Int64)?.folded())
    }
}

/// The microseconds of a timestamp or a duration.
fn as_stored(value: Typed) -> Typed {
    Typed::new(df::cast(value.expr, DataType::Int64), DataType::Int64)
}

impl Binder<'_> {
    pub(super) fn event_aggregate(
        &mut self,
        name: &str,
        args: &[Typed],
        modifiers: &Modifiers,
    ) -> Result<Typed> {
        let called = self.environment.defining.map_or(name, |entry| entry.name);
        if modifiers.is_distinct || !modifiers.order_by.is_empty() {
            bail!("{called} cannot have DISTINCT or ORDER BY; it orders the rows by their time");
        }
        let constant_text = |value: &Typed, what: &str| {
            value
                .constant_text()
                .ok_or_else(|| invalid!("the {what} of {called} must be a constant in single quotes"))
        };
        let (function, time, conditions, text, length) = match (name, args) {
            ("window_funnel", [window, mode, time, conditions @ ..]) if mode.data_type.is_string() => {
                let mode = constant_text(mode, "mode")?;
                mode.parse::<Mode>()?;
                let time = Ticks::of(time.clone())?;
                let Some(ScalarValue::Int64(Some(window @ 0..))) = time.length(window.clone())?.constant()
                else {
                    bail!("the window of window_funnel must be a constant that is not negative")
                };
                ("_window_funnel", time, conditions, mode, window)
            }
            ("sequence_count", [pattern, time, conditions @ ..]) => {
                let pattern = constant_text(pattern, "pattern")?;
                let time = Ticks::of(time.clone())?;
                let second = time.second;
                Sequence::parse(&pattern, second, conditions.len())?;
                ("_sequence_count", time, conditions, pattern, second)
            }
            ("retention", conditions) => return self.retention(conditions, modifiers),
            _ => return Err(typing::mismatch(name, args.iter().map(|arg| &arg.data_type))),
        };
        let settings =
            [Typed::literal(text.as_str()), Typed::literal(length), Typed::literal(conditions.len() as i64)];
        let args = [time.value, self.condition_bits(conditions)?].into_iter().chain(settings).collect();
        self.aggregate(function, args, modifiers)
    }

    /// For each condition, whether some row meets it and some row meets the first.
    fn retention(&mut self, conditions: &[Typed], modifiers: &Modifiers) -> Result<Typed> {
        let bits = self.condition_bits(conditions)?;
        let met = self.aggregate("bit_or", vec![bits], modifiers)?.expr;
        let is_retained = |at: usize| {
            let wanted = lit(1_i64 | 1 << at);
            Typed::boolean((met.clone() & wanted.clone()).eq(wanted))
        };
        let answers = self.call_named("make_array", (0..conditions.len()).map(is_retained).collect())?;
        typing::case(vec![(met.is_not_null(), answers)], None)
    }

    fn condition_bits(&self, conditions: &[Typed]) -> Result<Typed> {
        if !(1..=MAX_CONDITIONS).contains(&conditions.len()) {
            bail!(
                "a function of events takes 1 to {MAX_CONDITIONS} conditions, and this has {}",
                conditions.len()
            );
        }
        let checked = conditions
            .iter()
            .map(|it| typing::condition(it.clone(), "a function of events").map(Typed::boolean));
        Ok(self.noticing(&LOST_MATCH, checked.collect::<Result<_>>()?))
    }
}
