//! The plan node.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{DataFusionError, Result, Statistics};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Aggregate, Expr};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
    execute_stream,
};
use futures::future::{BoxFuture, Shared};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};
use parking_lot::Mutex;

use super::Stop;
use super::plan::Aggregation;
use super::table::Finished;
use super::worker::Run;
use crate::error;
use crate::scan::filter::Compiled;
use crate::scan::{ScanPlan, TopK};

type Plan = Arc<dyn ExecutionPlan>;

/// Makes the plain plan of the same aggregation. It is seldom needed, so it is not made beforehand.
pub type Fallback = Arc<dyn Fn() -> BoxFuture<'static, error::Result<Plan>> + Send + Sync>;

pub struct ScanAggregateExec {
    aggregation: Arc<Aggregation>,
    fallback: Fallback,
    /// Why the plain plan ran, if it did.
    gave_way: Arc<OnceLock<&'static str>>,
    /// The run that the partitions share, and how many of them have taken it.
    shared: Mutex<Option<(FutureOutcome, usize)>>,
    properties: Arc<PlanProperties>,
}

type FutureOutcome = Shared<BoxFuture<'static, error::Result<Outcome>>>;

#[derive(Clone)]
enum Outcome {
    Groups(Arc<Run>, Arc<Vec<Finished>>),
    Plain(Plan),
}

impl ScanAggregateExec {
    /// `None` if the aggregation cannot run on codes. `is_limited` says that only a few of its groups are wanted.
    pub fn new(
        aggregate: &Aggregate,
        is_limited: bool,
        fallback: Fallback,
        state: &dyn Session,
    ) -> Result<Option<Self>> {
        let Some(aggregation) = Aggregation::new(aggregate, state)? else { return Ok(None) };
        let is_spread = !is_limited && aggregation.may_have_many_groups();
        let properties = PlanProperties::new(
            EquivalenceProperties::new(aggregation.schema.clone()),
            Partitioning::UnknownPartitioning(if is_spread { aggregation.threads } else { 1 }),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Ok(Some(Self {
            aggregation: Arc::new(aggregation),
            fallback,
            gave_way: Arc::default(),
            shared: Mutex::default(),
            properties: Arc::new(properties),
        }))
    }

    /// The scan, and the position in its table, if one of the result's columns is a key that is stored as it is.
    pub fn source_of(&self, column: usize) -> Option<(&ScanPlan, usize)> {
        let key = self.aggregation.coded[..self.aggregation.key_count].get(column)?;
        Some((&self.aggregation.source, key.column?))
    }

    /// Lets it leave out the groups that a sort with a limit would drop, if that goes by the calls' results.
    pub fn keep_top(&self, top: TopK) {
        let Aggregation { schema, key_count, .. } = self.aggregation.as_ref();
        if let Ok(key) = Compiled::new(&top.key, schema, &Vec::from_iter(0..schema.fields().len()))
            && key.columns.iter().all(|column| column >= key_count)
        {
            self.aggregation.top.get_or_init(|| (top, key));
        }
    }

    /// The first partition to ask starts a run. After the last it is let go of, so that it ends with their streams.
    fn outcome(&self) -> FutureOutcome {
        let mut shared = self.shared.lock();
        let (outcome, takers) = shared.take().unwrap_or_else(|| (self.start(), 0));
        if takers + 1 < self.properties.partitioning.partition_count() {
            *shared = Some((outcome.clone(), takers + 1));
        }
        outcome
    }

    fn start(&self) -> FutureOutcome {
        let run = Run::new(&self.aggregation);
        let fallback = self.fallback.clone();
        let gave_way = self.gave_way.clone();
        let outcome = async move {
            match run.groups().await {
                Ok(groups) => Ok(Outcome::Groups(run, Arc::new(groups))),
                Err(Stop::Failed(error)) => Err(error),
                Err(Stop::GiveWay(reason)) => {
                    drop(run);
                    gave_way.get_or_init(|| reason);
                    fallback().await.map(Outcome::Plain)
                }
            }
        };
        outcome.boxed().shared()
    }
}

impl ExecutionPlan for ScanAggregateExec {
    fn name(&self) -> &'static str {
        "ScanAggregate"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Plan>) -> Result<Plan> {
        Ok(self)
    }

    fn reset_state(self: Arc<Self>) -> Result<Plan> {
        self.shared.lock().take();
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let partitions = self.properties.partitioning.partition_count();
        let output = Output { aggregation: self.aggregation.clone(), partition, partitions, context };
        let rows = self.outcome().map_err(DataFusionError::from).and_then(|outcome| async move {
            match outcome {
                Outcome::Groups(run, groups) => Ok(output.of_groups(run, groups)),
                Outcome::Plain(plan) => output.of_plan(plan),
            }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), rows.try_flatten_stream())))
    }

    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        let rows = match self.aggregation.key_count {
            0 => Precision::Inexact(1),
            _ => self
                .aggregation
                .source
                .rows()
                .map_or(Precision::Absent, |rows| Precision::Inexact(rows as usize)),
        };
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }
}

/// One partition's share of the result.
struct Output {
    aggregation: Arc<Aggregation>,
    partition: usize,
    partitions: usize,
    context: Arc<TaskContext>,
}

impl Output {
    fn of_groups(
        self,
        run: Arc<Run>,
        buckets: Arc<Vec<Finished>>,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let step = self.context.session_config().batch_size();
        let starts =
            |(at, bucket): (usize, &Finished)| (0..bucket.len).step_by(step).map(move |start| (at, start));
        let own: Vec<_> = buckets
            .iter()
            .enumerate()
            .flat_map(starts)
            .skip(self.partition)
            .step_by(self.partitions)
            .collect();
        let batch = move |(at, start): (usize, usize)| {
            let Finished { len, codes, results } = &buckets[at];
            let len = step.min(len - start);
            let mut columns = Vec::new();
            for ((codes, coder), key) in codes.iter().zip(&run.coders).zip(&self.aggregation.coded) {
                columns.push(coder.decode(&codes[start..][..len], &key.data_type)?);
            }
            columns.extend(results.iter().map(|results| results.slice(start, len)));
            let options = RecordBatchOptions::new().with_row_count(Some(len));
            Ok(RecordBatch::try_new_with_options(self.aggregation.schema.clone(), columns, &options)?)
        };
        stream::iter(own).map(batch).boxed()
    }

    fn of_plan(self, plan: Plan) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let rows = match self.partition {
            _ if plan.output_partitioning().partition_count() == self.partitions => {
                plan.execute(self.partition, self.context)?
            }
            0 => execute_stream(plan, self.context)?,
            _ => return Ok(stream::empty().boxed()),
        };
        let schema = self.aggregation.schema.clone();
        let with_schema = move |batch: RecordBatch| {
            let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)?)
        };
        Ok(rows.map(move |batch| batch.and_then(&with_schema)).boxed())
    }
}

impl DisplayAs for ScanAggregateExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Aggregation { description: (exprs, columns), key_count, source, top, .. } =
            self.aggregation.as_ref();
        let list =
            |exprs: &[Expr]| Vec::from_iter(exprs.iter().map(|it| it.human_display().to_string())).join(", ");
        let (keys, calls) = exprs.split_at(*key_count);
        write!(f, "ScanAggregate: keys=[{}], calls=[{}]", list(keys), list(calls))?;
        if let Some((top, _)) = top.get() {
            write!(f, ", top={}", top.count)?;
        }
        if let Some(reason) = self.gave_way.get() {
            write!(f, ", gave_way={reason}")?;
        }
        f.write_str(", over ")?;
        source.describe(&Vec::from_iter(columns.iter().map(String::as_str)), f)
    }
}

impl fmt::Debug for ScanAggregateExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
