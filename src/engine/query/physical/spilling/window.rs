//! Window functions that need a whole partition, computed a few partitions at a time.
//!
//! DataFusion's operator holds all of its input. That comes sorted by partition, so this one holds only
//! up to the end of a partition, and of those rows only what the functions [need](Need). The rows
//! themselves wait in a [`Spool`].

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, RecordBatch, RecordBatchOptions};
use arrow::compute::{concat, concat_batches};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::utils::evaluate_partition_ranges;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalSortExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::windows::WindowAggExec;
use datafusion::physical_plan::{ExecutionPlan, WindowExpr};
use futures::{StreamExt, TryStreamExt};

use super::operands::{Need, needs_of};
use super::stand_in::Runner;
use crate::engine::query::spool::Spool;
use crate::job::Budget;
use crate::memory::compact;

/// What a function's result takes for each row, and its copy.
const RESULT_BYTES: usize = 16;

#[derive(Clone, Debug)]
pub struct PiecewiseWindow {
    pub budget: Budget,
    /// False if a function may have a `FILTER`, whose columns DataFusion does not tell.
    pub knows_columns: bool,
}

impl Runner for PiecewiseWindow {
    fn run(
        &self,
        plan: &Arc<dyn ExecutionPlan>,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let window =
            plan.downcast_ref::<WindowAggExec>().ok_or_else(|| internal_datafusion_err!("not a window"))?;
        let functions = window.window_expr().to_vec();
        let needs = match self.knows_columns {
            true => needs_of(&functions, &window.input().schema()),
            false => vec![Need::Values; window.input().schema().fields().len()],
        };
        let keys = functions.iter().take(1).flat_map(|function| function.partition_by());
        let pieces = Pieces {
            keys: keys.cloned().map(PhysicalSortExpr::new_default).collect(),
            needs,
            functions,
            input: window.input().execute(partition, context)?,
            left_over: None,
            schema: plan.schema(),
            budget: self.budget.clone(),
        };
        let pieces = futures::stream::try_unfold(pieces, async |mut pieces| {
            Ok::<_, DataFusionError>(pieces.next().await?.map(|rows| (rows, pieces)))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), pieces.try_flatten())))
    }

    fn fresh(&self) -> Self {
        self.clone()
    }
}

struct Pieces {
    functions: Vec<Arc<dyn WindowExpr>>,
    keys: Vec<PhysicalSortExpr>,
    /// For each column of the input.
    needs: Vec<Need>,
    input: SendableRecordBatchStream,
    /// The start of a partition, whose batch ended the piece before.
    left_over: Option<RecordBatch>,
    schema: SchemaRef,
    budget: Budget,
}

/// Some whole partitions.
struct Piece {
    rows: Spool,
    /// The same rows, with only what the functions need of each column.
    operands: Vec<RecordBatch>,
    reservation: MemoryReservation,
}

impl Pieces {
    /// The next piece's rows, with the results.
    async fn next(&mut self) -> Result<Option<SendableRecordBatchStream>> {
        let mut piece = Piece {
            rows: Spool::new(self.input.schema(), &self.budget),
            operands: Vec::new(),
            reservation: MemoryConsumer::new("window").register(&(self.budget.memory.clone() as _)),
        };
        if let Some(start) = self.left_over.take() {
            self.add(&mut piece, &start)?;
        }
        while let Some(batch) = self.input.try_next().await? {
            let last_start = self.partitions(&batch)?.last().map_or(0, |rows| rows.start);
            if last_start == 0 {
                self.add(&mut piece, &batch)?;
                continue;
            }
            self.add(&mut piece, &batch.slice(0, last_start))?;
            self.left_over = Some(batch.slice(last_start, batch.num_rows() - last_start));
            break;
        }
        if piece.rows.is_empty() { Ok(None) } else { self.evaluate(piece).map(Some) }
    }

    fn partitions(&self, batch: &RecordBatch) -> Result<Vec<Range<usize>>> {
        let keys = self.keys.iter().map(|key| key.evaluate_to_sort_column(batch));
        evaluate_partition_ranges(batch.num_rows(), &keys.collect::<Result<Vec<_>>>()?)
    }

    fn add(&mut self, piece: &mut Piece, batch: &RecordBatch) -> Result<()> {
        let count = batch.num_rows();
        let columns = self.needs.iter_mut().zip(batch.columns()).map(|(need, column)| need.operand(column));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let fields = (batch.schema_ref().fields().iter().zip(&columns))
            .map(|(field, column)| Field::new(field.name(), column.data_type().clone(), true));
        let schema = Arc::new(Schema::new(fields.collect::<Vec<_>>()));
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        let operands = compact(&RecordBatch::try_new_with_options(schema, columns, &options)?)?;
        piece
            .reservation
            .try_grow(operands.get_array_memory_size() + count * RESULT_BYTES * self.functions.len())?;
        piece.operands.push(operands);
        Ok(piece.rows.push(batch)?)
    }

    fn evaluate(&self, piece: Piece) -> Result<SendableRecordBatchStream> {
        let Piece { rows, operands: batches, reservation } = piece;
        let operands = concat_batches(batches[0].schema_ref(), &batches)?;
        drop(batches);
        let partitions = self.partitions(&operands)?;
        let mut results = Vec::new();
        for function in &self.functions {
            let parts =
                partitions.iter().map(|rows| function.evaluate(&operands.slice(rows.start, rows.len())));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            results.push(concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?);
        }
        reservation.resize(results.iter().map(|result| result.get_array_memory_size()).sum());

        let schema = self.schema.clone();
        let mut start = 0;
        let with_results = move |batch: Result<RecordBatch>| {
            let _held = &reservation;
            let batch = batch?;
            let own = results.iter().map(|result| result.slice(start, batch.num_rows()));
            let columns = batch.columns().iter().cloned().chain(own).collect();
            start += batch.num_rows();
            Ok(RecordBatch::try_new(schema.clone(), columns)?)
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows.read().map(with_results))))
    }
}
