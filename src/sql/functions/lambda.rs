//! Runs expressions on the elements of arrays: the lambdas of `list_transform` and its kin. `TRY` is here too,
//! since it also has to run an expression by itself.
//!
//! The expressions are compiled into the function, so the optimizer sees a plain call. Its arguments are
//! the array, any start value, and then the columns that the expressions use.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, ListArray, RecordBatch, RecordBatchOptions,
    UInt32Array, new_empty_array, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{cast, concat, filter, interleave, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{DFSchema, Result as DfResult, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;

use super::chains::join_chains;
use crate::error::{Result, bail};
use crate::memory::own_bytes;
use crate::sql::plan::{Col, operators};
use crate::sql::typing::compile;

/// A column that a lambda uses is copied for each element. Elements are taken in parts whose copies stay near this size.
const COPIED_BYTES: usize = 16 << 20;

/// What is done with the expressions. Each comes with the lambda's parameters.
#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    /// `(element, position)`.
    Transform,
    /// `(element, position)`.
    Filter,
    /// `(so_far, element, position)`. With no start value, the first element is that.
    Reduce { has_start: bool },
    /// `(element, position)`. The expressions are the aggregate's arguments, and then its filter.
    Aggregate(Arc<AggregateFunctionExpr>),
    /// No array and no parameters. A row on which the expression fails gets NULL.
    Try,
}

#[derive(Debug)]
pub struct Lambda {
    name: String,
    operation: Operation,
    exprs: Vec<Expr>,
    compiled: Vec<PhysicalExprRef>,
    /// The parameters, and then the other columns.
    row: SchemaRef,
    result: DataType,
    signature: Signature,
}

impl Lambda {
    /// `columns` are the parameters, and then all the other columns of `exprs`.
    pub fn udf(
        operation: Operation,
        exprs: Vec<Expr>,
        columns: &[Col],
        result: DataType,
    ) -> Result<ScalarUDF> {
        let row = Arc::new(Schema::new(columns.iter().map(Col::field).collect::<Vec<_>>()));
        let schema = DFSchema::try_from(row.clone())?;
        let localize = |expr| operators::localize(join_chains(expr)?, &[&schema]);
        let exprs = exprs.into_iter().map(localize).collect::<Result<Vec<Expr>>>()?;
        let compiled = exprs.iter().map(|expr| compile(expr, &schema)).collect::<Result<_>>()?;
        let is_volatile = exprs.iter().any(Expr::is_volatile);
        let signature =
            Signature::variadic_any(if is_volatile { Volatility::Volatile } else { Volatility::Immutable });
        let name = match &operation {
            Operation::Transform => "list_transform".into(),
            Operation::Filter => "list_filter".into(),
            Operation::Reduce { .. } => "list_reduce".into(),
            Operation::Aggregate(call) => format!("list_{}", call.fun().name()),
            Operation::Try => "try".into(),
        };
        let name = format!("{name}[{}]", exprs.iter().map(Expr::to_string).collect::<Vec<_>>().join(", "));
        Ok(ScalarUDF::new_from_impl(Self { name, operation, exprs, compiled, row, result, signature }))
    }

    /// The value of each expression, for some values of the parameters and the other columns.
    fn evaluate(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<Vec<ArrayRef>> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows)).with_match_field_names(false);
        let batch = RecordBatch::try_new_with_options(self.row.clone(), columns, &options)?;
        self.compiled.iter().map(|expr| Ok(expr.evaluate(&batch)?.into_array(rows)?)).collect()
    }

    /// The same for each element of `lists`, with the `columns` of its row.
    fn evaluate_elements(&self, lists: &Elements, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let row_bytes: usize = columns.iter().map(|column| own_bytes(column) / column.len().max(1)).sum();
        let part_length = (COPIED_BYTES / row_bytes.max(1)).max(1);
        let mut parts = Vec::new();
        for start in (0..lists.values.len().max(1)).step_by(part_length) {
            let length = part_length.min(lists.values.len() - start);
            let mut row =
                vec![lists.values.slice(start, length), Arc::new(lists.positions.slice(start, length))];
            row.extend(take_all(columns, &lists.rows.slice(start, length))?);
            parts.push(self.evaluate(row, length)?);
        }
        let whole = |at: usize| Ok(concat(&parts.iter().map(|part| part[at].as_ref()).collect::<Vec<_>>())?);
        (0..self.compiled.len()).map(whole).collect()
    }

    fn apply(&self, args: &[ArrayRef]) -> Result<ArrayRef> {
        if self.operation == Operation::Try {
            return self.tried(&args[1..], args[0].len());
        }
        let lists = args[0].as_list::<i32>();
        if let Operation::Reduce { has_start } = self.operation {
            return self.reduced(lists, has_start.then(|| &args[1]), &args[1 + usize::from(has_start)..]);
        }
        let elements = Elements::of(lists)?;
        let mut results = self.evaluate_elements(&elements, &args[1..])?;
        let last = results.remove(results.len() - 1);
        let list_of = |values: ArrayRef, offsets| -> Result<ArrayRef> {
            let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
            Ok(Arc::new(ListArray::try_new(field, offsets, values, lists.nulls().cloned())?))
        };
        let Some(passes) = last.as_boolean_opt().filter(|_| self.operation != Operation::Transform) else {
            return list_of(last, elements.offsets);
        };
        let offsets = elements.offsets_of(passes);
        let Operation::Aggregate(call) = &self.operation else {
            return list_of(filter(&elements.values, passes)?, offsets);
        };
        let operands = results.iter().map(|it| filter(it, passes)).collect::<Result<Vec<_>, _>>()?;
        let totals = offsets.windows(2).enumerate().map(|(row, ends)| {
            let mut accumulator = call.create_accumulator()?;
            let slice = |operand: &ArrayRef| operand.slice(ends[0] as usize, (ends[1] - ends[0]) as usize);
            accumulator.update_batch(&operands.iter().map(slice).collect::<Vec<_>>())?;
            if lists.is_null(row) { ScalarValue::try_new_null(&self.result) } else { accumulator.evaluate() }
        });
        Ok(ScalarValue::iter_to_array(totals.collect::<DfResult<Vec<_>>>()?)?)
    }

    /// Takes the next element of all the arrays at once, so the lambda runs as often as the longest is long.
    fn reduced(&self, lists: &ListArray, start: Option<&ArrayRef>, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let elements_at = |rows: &[u32], position: i32| {
            let places = rows.iter().map(|row| (lists.offsets()[*row as usize] + position) as u32);
            take(lists.values(), &UInt32Array::from_iter_values(places), None)
        };
        let mut rows: Vec<u32> =
            (0..lists.len() as u32).filter(|row| lists.is_valid(*row as usize)).collect();
        let mut so_far = match start {
            Some(start) => take(start, &UInt32Array::from(rows.clone()), None)?,
            None if rows.iter().any(|row| lists.value_length(*row as usize) == 0) => {
                bail!(
                    "list_reduce cannot start on an empty array; give it a start value as its third argument"
                )
            }
            None => cast(&elements_at(&rows, 0)?, &self.result)?,
        };
        // Where each row's result is among the finished ones.
        let mut finished = vec![new_null_array(&self.result, 1)];
        let mut picks = vec![(0, 0); lists.len()];
        let mut position = i32::from(start.is_none());
        while !rows.is_empty() {
            let goes_on: BooleanArray =
                rows.iter().map(|row| Some(lists.value_length(*row as usize) > position)).collect();
            let ended = rows.extract_if(.., |row| lists.value_length(*row as usize) <= position);
            ended.enumerate().for_each(|(at, row)| picks[row as usize] = (finished.len(), at));
            if rows.len() < so_far.len() {
                finished.push(filter(&so_far, &arrow::compute::not(&goes_on)?)?);
            }
            let positions = Arc::new(Int64Array::from_value(i64::from(position) + 1, rows.len()));
            let mut row = vec![filter(&so_far, &goes_on)?, elements_at(&rows, position)?, positions];
            row.extend(take_all(columns, &UInt32Array::from(rows.clone()))?);
            so_far = cast(&self.evaluate(row, rows.len())?[0], &self.result)?;
            position += 1;
        }
        Ok(interleave(&finished.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &picks)?)
    }

    /// Halves the rows until those that fail are alone.
    fn tried(&self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        match self.evaluate(columns.to_vec(), rows) {
            Ok(results) => Ok(cast(&results[0], &self.result)?),
            Err(_) if rows == 1 => Ok(new_null_array(&self.result, 1)),
            Err(_) => {
                let part = |start, rows| {
                    self.tried(&columns.iter().map(|it| it.slice(start, rows)).collect::<Vec<_>>(), rows)
                };
                Ok(concat(&[&part(0, rows / 2)?, &part(rows / 2, rows - rows / 2)?])?)
            }
        }
    }
}

fn take_all(columns: &[ArrayRef], rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
    columns.iter().map(|column| Ok(take(column, rows, None)?)).collect()
}

/// The elements of some arrays, without any that lie beneath a NULL.
struct Elements {
    values: ArrayRef,
    offsets: OffsetBuffer<i32>,
    /// For each element, its array, and its position there from 1.
    rows: UInt32Array,
    positions: Int64Array,
}

impl Elements {
    fn of(lists: &ListArray) -> Result<Self> {
        let length_of = |row| if lists.is_valid(row) { lists.value_length(row) as u32 } else { 0 };
        let mut places = Vec::new();
        let mut rows = Vec::new();
        let mut positions = Vec::new();
        for row in 0..lists.len() {
            let start = lists.offsets()[row] as u32;
            places.extend(start..start + length_of(row));
            rows.resize(places.len(), row as u32);
            positions.extend(1..=i64::from(length_of(row)));
        }
        Ok(Self {
            values: take(lists.values(), &UInt32Array::from(places), None)?,
            offsets: OffsetBuffer::from_lengths((0..lists.len()).map(|row| length_of(row) as usize)),
            rows: rows.into(),
            positions: positions.into(),
        })
    }

    /// The offsets once only the elements that pass are left.
    fn offsets_of(&self, passes: &BooleanArray) -> OffsetBuffer<i32> {
        let passing =
            |ends: &[i32]| passes.slice(ends[0] as usize, (ends[1] - ends[0]) as usize).true_count();
        OffsetBuffer::from_lengths(self.offsets.windows(2).map(passing))
    }
}

impl PartialEq for Lambda {
    fn eq(&self, other: &Self) -> bool {
        (&self.operation, &self.exprs, &self.row) == (&other.operation, &other.exprs, &other.row)
    }
}

impl Eq for Lambda {}

impl Hash for Lambda {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.exprs.hash(state);
    }
}

impl ScalarUDFImpl for Lambda {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        Ok(self.result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        if call.number_rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(&self.result)));
        }
        // The optimizer tries a condition on NULLs of no type, to learn whether it rejects NULLs.
        let mut args = Vec::new();
        for (arg, field) in call.args.iter().zip(&call.arg_fields) {
            args.push(cast(&arg.to_array(call.number_rows)?, field.data_type())?);
        }
        if args[0].data_type().is_null() {
            return Ok(ColumnarValue::Scalar(ScalarValue::try_new_null(&self.result)?));
        }
        Ok(ColumnarValue::Array(cast(&self.apply(&args)?, &self.result)?))
    }
}
