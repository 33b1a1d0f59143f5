//! Window functions that need only what the row before has left. They take a batch at a time, whatever
//! partitions it spans, and hold no rows.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::interleave;
use arrow::datatypes::{DataType, Field, FieldRef, Int64Type};
use datafusion::common::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{PartitionEvaluator, Signature, Volatility, WindowUDF, WindowUDFImpl};

/// A function, with what it remembers.
#[derive(Clone, Debug)]
pub enum Sequential {
    /// `(time, gap)`, both in one unit: the number of the row's session.
    Sessionize { session: i64, last_time: Option<i64> },
    /// `(value, is_source)`: the value in the latest row that is a source. `ASOF JOIN` is made of it.
    Carry { held: Option<ArrayRef> },
}

impl Sequential {
    pub const SESSIONIZE: Self = Self::Sessionize { session: 0, last_time: None };
    pub const CARRY: Self = Self::Carry { held: None };

    fn name(&self) -> &'static str {
        match self {
            Self::Sessionize { .. } => "sessionize",
            Self::Carry { .. } => "carry",
        }
    }

    pub fn udwf(&self) -> Arc<WindowUDF> {
        let signature = Signature::any(2, Volatility::Immutable);
        Arc::new(WindowUDF::new_from_impl(Declared { name: self.name(), signature }))
    }

    /// The function at its start, if `function` is one of these.
    pub fn of(function: &WindowUDF) -> Option<Self> {
        Some(function.inner().downcast_ref::<Declared>()?.start())
    }

    /// The results for the next rows. `starts` marks each that is the first of a partition.
    pub fn next(&mut self, args: &[ArrayRef], starts: &BooleanBuffer) -> Result<ArrayRef> {
        match self {
            Self::Sessionize { session, last_time } => {
                let times = args[0].as_primitive::<Int64Type>();
                let rows = times.iter().zip(args[1].as_primitive::<Int64Type>()).zip(starts);
                let sessions = rows.map(|((time, gap), is_start)| {
                    if is_start {
                        *session = 0;
                        *last_time = None;
                    }
                    let (time, gap) = time.zip(gap)?;
                    let pause = last_time.replace(time).map(|last| time.abs_diff(last));
                    *session += i64::from(pause.is_none_or(|pause| i128::from(pause) > gap.into()));
                    Some(*session)
                });
                Ok(Arc::new(sessions.collect::<Int64Array>()))
            }
            Self::Carry { held } => {
                let null = new_null_array(args[0].data_type(), 1);
                let sources = [null.as_ref(), held.as_ref().unwrap_or(&null), &args[0]];
                let mut pick = (1, 0);
                let mut picks = Vec::with_capacity(starts.len());
                for (row, (is_source, is_start)) in
                    args[1].as_boolean().values().iter().zip(starts).enumerate()
                {
                    if is_source {
                        pick = (2, row);
                    } else if is_start {
                        pick = (0, 0);
                    }
                    picks.push(pick);
                }
                let carried = interleave(&sources, &picks)?;
                *held = Some(interleave(&sources, &[pick])?);
                Ok(carried)
            }
        }
    }
}

/// For DataFusion's operator, which gives one whole partition.
impl PartitionEvaluator for Sequential {
    fn evaluate_all(&mut self, args: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        self.next(args, &BooleanBuffer::new_unset(rows))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Declared {
    name: &'static str,
    signature: Signature,
}

impl Declared {
    fn start(&self) -> Sequential {
        if self.name == Sequential::CARRY.name() { Sequential::CARRY } else { Sequential::SESSIONIZE }
    }
}

impl WindowUDFImpl for Declared {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn partition_evaluator(&self, _: PartitionEvaluatorArgs) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.start()))
    }

    fn field(&self, args: WindowUDFFieldArgs) -> Result<FieldRef> {
        let data_type = args.get_input_field(0).map_or(DataType::Null, |first| first.data_type().clone());
        Ok(Arc::new(Field::new(args.name(), data_type, true)))
    }
}
