//! Functions that need a whole partition, such as `ntile`, a few partitions at a time.
//!
//! Their operands are held up to the end of a partition. The rows themselves wait in a [`Spool`].

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch};
use arrow::compute::{concat, concat_batches};
use arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::physical_expr::window::StandardWindowFunctionExpr;
use datafusion::physical_plan::WindowExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};

use super::function::spans_partition;
use super::operands::Operands;
use super::sequential::function_of;
use crate::engine::query::spool::Spool;
use crate::job::Budget;
use crate::memory::compact;

/// What a function's result takes for each row, and its copy.
const RESULT_BYTES: usize = 16;

pub struct Pieces {
    functions: Vec<Arc<dyn WindowExpr>>,
    operands: Operands,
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
    pub fn new(
        functions: &[Arc<dyn WindowExpr>],
        operands: Operands,
        input: SendableRecordBatchStream,
        schema: SchemaRef,
        budget: &Budget,
    ) -> Self {
        Self {
            functions: functions.to_vec(),
            operands,
            input,
            left_over: None,
            schema,
            budget: budget.clone(),
        }
    }

    /// The next piece's rows, with the results.
    pub async fn next(&mut self) -> Result<Option<SendableRecordBatchStream>> {
        let mut piece = Piece {
            rows: Spool::new(self.input.schema(), &self.budget),
            operands: Vec::new(),
            reservation: self.budget.memory.unspillable("window"),
        };
        if let Some(start) = self.left_over.take() {
            self.add(&mut piece, &start)?;
        }
        while let Some(batch) = self.input.try_next().await? {
            let last_start = self.operands.partitions(&batch)?.last().map_or(0, |rows| rows.start);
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

    fn add(&mut self, piece: &mut Piece, batch: &RecordBatch) -> Result<()> {
        let operands = compact(&self.operands.of(batch)?)?;
        let result_bytes = batch.num_rows() * RESULT_BYTES * self.functions.len();
        piece.reservation.try_grow(operands.get_array_memory_size() + result_bytes)?;
        piece.operands.push(operands);
        Ok(piece.rows.push(batch)?)
    }

    fn evaluate(&self, piece: Piece) -> Result<SendableRecordBatchStream> {
        let Piece { rows, operands: batches, reservation } = piece;
        let operands = concat_batches(batches[0].schema_ref(), &batches)?;
        drop(batches);
        let partitions = self.operands.partitions(&operands)?;
        let mut results = Vec::new();
        for function in &self.functions {
            let parts = partitions
                .iter()
                .map(|rows| results_of(function.as_ref(), &operands.slice(rows.start, rows.len())));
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

fn results_of(function: &dyn WindowExpr, partition: &RecordBatch) -> Result<ArrayRef> {
    // DataFusion would find and copy the `last_value` of a partition once for each of its rows.
    if let Some(call) = function_of(function).filter(|_| spans_partition(function))
        && ["first_value", "last_value", "nth_value"].contains(&call.fun().name())
    {
        let rows = 0..partition.num_rows();
        let value = call.create_evaluator()?.evaluate(&function.evaluate_args(partition)?, &rows)?;
        return value.to_array_of_size(rows.len());
    }
    function.evaluate(partition)
}
