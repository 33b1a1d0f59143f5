//! The aggregates over a group's events in order of time: `window_funnel`, `sequence_match` and `sequence_count`.
//!
//! The binder reduces each row to an [`Event`]. A group's events are collected in any order, and are
//! sorted only when its answer is wanted, so the rows themselves are never sorted.

mod collect;
mod funnel;
mod sequence;

use std::sync::Arc;

use arrow::array::{Array, AsArray, Int64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{AggregateUDF, Expr};

pub use funnel::Mode;
pub use sequence::Sequence;

use self::collect::{Events, OneGroup};
use self::funnel::Funnel;
use super::Kernel;
use super::aggregates::{Aggregate, constant};
use super::scalar::Arguments;
use crate::error::{Result, bail};

pub const MAX_CONDITIONS: usize = u32::BITS as usize;

/// Those of one time sort by their conditions, so that an earlier step of a funnel comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Event {
    time: i64,
    /// A bit for each condition that the row meets, the first being the lowest.
    conditions: u32,
}

impl Event {
    /// `condition` counts from 0.
    fn meets(self, condition: usize) -> bool {
        self.conditions >> condition & 1 == 1
    }
}

/// What is asked of each group.
#[derive(Debug)]
enum Question {
    Funnel(Funnel),
    Sequence(Sequence),
}

impl Question {
    /// Whether a row that meets no condition can change the answer.
    fn needs_every_row(&self) -> bool {
        matches!(self, Self::Funnel(Funnel { mode: Mode::Fixed, .. }))
    }

    fn answer(&self, sorted: &[Event]) -> i64 {
        match self {
            Self::Funnel(funnel) => funnel.steps_reached(sorted) as i64,
            Self::Sequence(sequence) => sequence.count(sorted) as i64,
        }
    }
}

/// `(time, conditions, mode, window, steps)`, with the window in the time's unit.
static WINDOW_FUNNEL: Aggregate = Aggregate {
    name: "_window_funnel",
    result: |_| DataType::Int64,
    state: |_| DataType::LargeBinary,
    accumulator: |args| Ok(Box::new(OneGroup(Events::new(funnel(args)?)))),
    groups_accumulator: Some(|args| Ok(Box::new(Events::new(funnel(args)?)))),
};

/// `(time, conditions, pattern, second, steps)`, where `second` is one in the time's unit.
static SEQUENCE_COUNT: Aggregate = Aggregate {
    name: "_sequence_count",
    result: |_| DataType::Int64,
    state: |_| DataType::LargeBinary,
    accumulator: |args| Ok(Box::new(OneGroup(Events::new(sequence(args)?)))),
    groups_accumulator: Some(|args| Ok(Box::new(Events::new(sequence(args)?)))),
};

pub fn udafs() -> [AggregateUDF; 2] {
    [WINDOW_FUNNEL.udaf(), SEQUENCE_COUNT.udaf()]
}

/// The bits of the conditions, if the call is of one of these aggregates, and a row that has none is nothing to it.
pub fn deciding_argument(call: &AggregateFunction) -> Option<&Expr> {
    let [_, bits, Expr::Literal(ScalarValue::Utf8(Some(setting)), _), ..] = call.params.args.as_slice()
    else {
        return None;
    };
    let name = call.func.name();
    let is_loose_funnel =
        name == WINDOW_FUNNEL.name && setting.parse().is_ok_and(|mode: Mode| mode != Mode::Fixed);
    (is_loose_funnel || name == SEQUENCE_COUNT.name).then_some(bits)
}

fn settings<'a>(args: &'a AccumulatorArgs) -> Result<(&'a str, i64, usize)> {
    use ScalarValue::{Int64, Utf8};
    let (Some(Utf8(Some(text))), Some(Int64(Some(length))), Some(Int64(Some(steps @ 1..=32)))) =
        (constant(args, 2), constant(args, 3), constant(args, 4))
    else {
        bail!("the settings of {} must be constants", args.name)
    };
    Ok((text, *length, *steps as usize))
}

fn funnel(args: &AccumulatorArgs) -> Result<Question> {
    let (mode, window, steps) = settings(args)?;
    Ok(Question::Funnel(Funnel { mode: mode.parse()?, window, steps }))
}

fn sequence(args: &AccumulatorArgs) -> Result<Question> {
    let (pattern, second, steps) = settings(args)?;
    Ok(Question::Sequence(Sequence::parse(pattern, second, steps)?))
}

/// `(condition, …)`: the bits of [`Event::conditions`]. As in Doris, a row with a NULL counts for nothing.
pub static CONDITION_BITS: Kernel = Kernel {
    name: "condition_bits",
    result: |_| DataType::Int64,
    body: |args| {
        let mut bits = vec![0_i64; args.rows()];
        let mut nulls = None;
        for at in 0..args.count() {
            let condition = args.array(at)?;
            condition.as_boolean().values().set_indices().for_each(|row| bits[row] |= 1 << at);
            nulls = NullBuffer::union(nulls.as_ref(), condition.nulls());
        }
        Ok(Arc::new(Int64Array::new(bits.into(), nulls)))
    },
};

/// For the arguments of [`CONDITION_BITS`]: whether a row that meets one condition is lost to a NULL in another.
pub fn loses_a_match(args: &Arguments) -> Result<bool> {
    let conditions = (0..args.count()).map(|at| args.array(at)).collect::<Result<Vec<_>>>()?;
    let union =
        |all: Option<NullBuffer>, next: &Arc<dyn Array>| NullBuffer::union(all.as_ref(), next.nulls());
    let Some(nulls) = conditions.iter().fold(None, union) else { return Ok(false) };
    let is_met = |row| conditions.iter().any(|it| it.is_valid(row) && it.as_boolean().value(row));
    Ok((!nulls.inner()).set_indices().any(is_met))
}
