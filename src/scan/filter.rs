//! A scan's filter: conditions that must all hold, each prepared for every step of the scan.

use std::fmt;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, RecordBatchOptions,
    UInt32Array,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::take;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, expr_rewriter::unnormalize_col};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;

use super::bitmaps::BitmapTest;
use super::prune::BoundsTest;
use super::substring::Substring;
use crate::cpu::{count_ones, set_positions};
use crate::table::{Bounds, Columns, Segment};

/// An expression, compiled to run on just the columns that it uses.
#[derive(Debug)]
pub struct Compiled {
    /// By their positions in what it reads, such as a table.
    pub columns: Vec<usize>,
    schema: SchemaRef,
    compiled: PhysicalExprRef,
}

impl Compiled {
    /// `expr` is on the columns of `schema`, whose positions in the table are `positions`.
    pub fn new(expr: &PhysicalExprRef, schema: &SchemaRef, positions: &[usize]) -> Result<Self> {
        let mut used: Vec<usize> = collect_columns(expr).iter().map(Column::index).collect();
        used.sort_unstable();
        let compiled = expr.clone().transform_up(|part| {
            let Some(column) = part.downcast_ref::<Column>() else { return Ok(Transformed::no(part)) };
            let at = used.partition_point(|other| *other < column.index());
            Ok(Transformed::yes(Arc::new(Column::new(column.name(), at)) as _))
        });
        Ok(Self {
            columns: used.iter().map(|at| positions[*at]).collect(),
            schema: Arc::new(schema.project(&used)?),
            compiled: compiled?.data,
        })
    }

    /// `arrays` are the values of [`Self::columns`].
    pub fn evaluate(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options)?;
        self.compiled.evaluate(&batch)?.into_array(rows)
    }
}

/// A condition on some of a table's columns.
#[derive(Debug)]
pub struct Predicate(Compiled);

impl Predicate {
    pub fn new(expr: &Expr, table: &SchemaRef, state: &dyn Session) -> Result<Self> {
        let columns = columns_of(expr, table)?;
        let schema = Arc::new(table.project(&columns)?);
        let compiled = state.create_physical_expr(expr.clone(), &DFSchema::try_from(schema.clone())?)?;
        Ok(Self(Compiled { columns, schema, compiled }))
    }

    /// Positions in the table, ascending.
    pub fn columns(&self) -> &[usize] {
        &self.0.columns
    }

    /// Runs on a batch of all the table's columns.
    pub fn on(&self, batch: &RecordBatch) -> Result<BooleanArray> {
        let arrays = self.columns().iter().map(|column| batch.column(*column).clone());
        self.evaluate(arrays.collect(), batch.num_rows())
    }

    /// `arrays` are the values of [`Self::columns`].
    pub fn evaluate(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<BooleanArray> {
        let result = self.0.evaluate(arrays, rows)?;
        Ok(result.as_boolean_opt().cloned().unwrap_or_else(|| BooleanArray::new_null(rows)))
    }
}

/// The rows for which a condition is true, and not false or NULL.
pub fn true_rows(results: &BooleanArray) -> BooleanBuffer {
    results.nulls().map_or_else(|| results.values().clone(), |nulls| results.values() & nulls.inner())
}

/// The positions of the columns that `expr` uses, ascending.
pub fn columns_of(expr: &Expr, table: &SchemaRef) -> Result<Vec<usize>> {
    let mut columns = expr
        .column_refs()
        .into_iter()
        .map(|column| table.index_of(&column.name))
        .collect::<Result<Vec<_>, _>>()?;
    columns.sort_unstable();
    columns.dedup();
    Ok(columns)
}

#[derive(Debug)]
pub struct Condition {
    expr: Expr,
    pub on_bounds: BoundsTest,
    pub on_bitmaps: Option<BitmapTest>,
    pub on_rows: Predicate,
    substring: Option<Substring>,
}

impl Condition {
    /// Which of some rows pass. `arrays` are their values of the condition's columns.
    pub fn passing(&self, arrays: Vec<ArrayRef>, rows: usize, use_shortcuts: bool) -> Result<BooleanBuffer> {
        let search = self.substring.as_ref().filter(|_| use_shortcuts).and_then(|substring| {
            Some((substring.is_negated, substring.candidates(arrays[0].as_string_view_opt()?)?))
        });
        let Some((others_pass, candidates)) = search else {
            return Ok(true_rows(&self.on_rows.evaluate(arrays, rows)?));
        };
        let positions = UInt32Array::from(set_positions(&candidates, count_ones(&candidates)));
        let results = self.on_rows.evaluate(vec![take(&arrays[0], &positions, None)?], positions.len())?;
        let mut passed = BooleanBufferBuilder::new(rows);
        passed.append_n(rows, others_pass);
        for (row, passes) in positions.values().iter().zip(results.values()) {
            passed.set_bit(*row as usize, passes);
        }
        Ok(true_rows(&BooleanArray::new(passed.finish(), arrays[0].nulls().cloned())))
    }
    /// Whether it only compares a column with a constant. That is quick, and fails on no row.
    pub fn is_simple(&self) -> bool {
        matches!(self.on_bounds, BoundsTest::Compare(..) | BoundsTest::IsNull(_))
            && !matches!(&self.expr, Expr::BinaryExpr(it) if it.op.negate().is_none())
    }
}

#[derive(Debug, Default)]
pub struct Filter {
    pub conditions: Vec<Condition>,
}

impl Filter {
    /// Whether a scan can apply `expr` itself, in full.
    pub fn can_run(expr: &Expr, table: &SchemaRef) -> bool {
        !expr.is_volatile() && columns_of(expr, table).is_ok()
    }

    pub fn new(filters: &[Expr], table: &SchemaRef, state: &dyn Session) -> Result<Self> {
        let condition = |expr: &Expr| {
            let expr = unnormalize_col(expr.clone().unalias_nested().data);
            Ok(Condition {
                on_bounds: BoundsTest::new(&expr, table),
                on_bitmaps: BitmapTest::new(&expr, true, table, state)?,
                on_rows: Predicate::new(&expr, table, state)?,
                substring: Substring::of(&expr),
                expr,
            })
        };
        Ok(Self {
            conditions: filters.iter().flat_map(split_conjunction).map(condition).collect::<Result<_>>()?,
        })
    }

    /// Of the conditions numbered `open`, those that `bounds` do not prove for every row; or `None`
    /// if they show that no row can pass.
    pub fn narrow(
        &self,
        open: impl IntoIterator<Item = usize>,
        bounds: &dyn Fn(usize) -> Bounds,
    ) -> Option<Vec<usize>> {
        let mut still_open = Vec::new();
        for at in open {
            let outcomes = self.conditions[at].on_bounds.outcomes(bounds);
            if !outcomes.yes {
                return None;
            }
            still_open.extend((outcomes.no || outcomes.null).then_some(at));
        }
        Some(still_open)
    }

    /// The conditions that a segment's rows must still be tested for, or `None` if it is pruned.
    pub fn open_conditions(&self, segment: &Segment, columns: &Columns) -> Option<Vec<usize>> {
        // The chunk settles most tests on time, and costs no parsing.
        let by_chunk =
            self.narrow(0..self.conditions.len(), &|column| segment.chunk_bounds(columns, column))?;
        self.narrow(by_chunk, &|column| segment.bounds(columns, column))
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<String> =
            self.conditions.iter().map(|condition| condition.expr.human_display().to_string()).collect();
        write!(f, "[{}]", texts.join(", "))
    }
}
