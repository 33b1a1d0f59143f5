//! Plans and runs queries, and the constants inside other statements.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::compute::concat_batches;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::execution::{FunctionRegistry, SendableRecordBatchStream};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::metrics::MetricType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use sqlparser::ast::{Expr, Query, SelectItem, Value};

use super::listing::Listing;
use super::{Context, Output, interrupt};
use crate::cluster::Shipment;
use crate::error::{Result, bail, invalid};
use crate::render::Values;
use crate::sql::{self, Lookup, Name, Planner, Source, TableRef, build};
use crate::time::Instant;

impl Context {
    pub async fn plan(&self, query: Box<Query>) -> Result<LogicalPlan> {
        self.plan_within(query, Vec::new(), &[]).await
    }

    /// `sources` are already open, and the query names them by placeholder. `views` are those being
    /// expanded.
    pub fn plan_within<'a>(
        &'a self,
        mut query: Box<Query>,
        mut sources: Vec<Arc<dyn TableProvider>>,
        views: &'a [String],
    ) -> BoxFuture<'a, Result<LogicalPlan>> {
        let plan = async move {
            for source in sql::take_sources(&mut query, sources.len())? {
                sources.push(self.open(source, views).await?);
            }
            let mut lookups = Vec::new();
            for name in sql::lookups_in(&query)? {
                lookups.push(self.read_lookup(name, views).await?);
            }
            let mut state = Cow::Borrowed(&self.state);
            if !lookups.is_empty() {
                state.to_mut().register_udf(sql::lookup_function(lookups))?;
            }
            Planner { state: &state, sources: &sources }.query(query)
        };
        plan.boxed()
    }

    async fn read_lookup(&self, name: String, views: &[String]) -> Result<Lookup> {
        let table = TableRef::Named(Name { schema: Some("lookup".into()), name: name.clone() });
        let source = self.open(Source::Table(table, None), views).await?;
        let plan = self.plan_within(build::select_all(build::source(0, &name)), vec![source], views).await?;
        let rows = self.run(&plan).await?;
        let schema = rows.schema();
        Lookup::new(name, &concat_batches(&schema, &rows.try_collect::<Vec<_>>().await?)?)
    }

    /// A planner for expressions that read no table.
    pub fn planner(&self) -> Planner<'_> {
        Planner { state: &self.state, sources: &[] }
    }

    async fn physical(&self, plan: &LogicalPlan, will_run: bool) -> Result<Arc<dyn ExecutionPlan>> {
        // With one partition, rows come in the order in which they are stored.
        let in_order = only_passes_rows(plan)
            .then(|| self.with_options(|options| options.execution.target_partitions = 1));
        let state = &in_order.as_ref().unwrap_or(self).state;
        if !will_run {
            return Ok(state.create_physical_plan(plan).await?);
        }
        let plan = interrupt::in_conditions(state.optimize(plan)?, &self.job)?;
        interrupt::in_outputs(state.query_planner().create_physical_plan(&plan, state).await?)
    }

    /// The rows of a plan, under the names that a user should see.
    pub async fn run(&self, plan: &LogicalPlan) -> Result<SendableRecordBatchStream> {
        Ok(as_shown(plan, execute_stream(self.physical(plan, true).await?, self.state.task_ctx())?))
    }

    /// With a cluster, the plan that it would run, or why it cannot.
    async fn shipment(&self, plan: &LogicalPlan) -> Result<Option<Result<Shipment, String>>> {
        let Some(cluster) = &self.engine.cluster else { return Ok(None) };
        cluster.prepare(plan, &self.state).await.map(Some)
    }

    pub async fn query(&self, query: Box<Query>) -> Result<SendableRecordBatchStream> {
        let plan = self.plan(query).await?;
        match self.shipment(&plan).await? {
            Some(Ok(shipment)) => Ok(as_shown(&plan, shipment.run().await?)),
            _ => self.run(&plan).await,
        }
    }

    pub async fn explain(&self, query: Box<Query>, analyze: bool) -> Result<Output> {
        let logical = self.plan(query).await?;
        let text = match self.shipment(&logical).await? {
            None => self.explain_here(&logical, analyze).await?,
            Some(Err(why)) => format!(
                "Runs locally, not on the cluster: {why}\n{}",
                self.explain_here(&logical, analyze).await?
            ),
            Some(Ok(shipment)) if analyze => {
                let text = shipment.to_string();
                let rows = shipment
                    .run()
                    .await?
                    .try_fold(0, async |rows, batch| Ok(rows + batch.num_rows()))
                    .await?;
                format!("{text}output_rows={rows}")
            }
            Some(Ok(shipment)) => shipment.to_string(),
        };
        Listing::of(&text.lines().collect::<Vec<_>>()).text("plan", |line| line).output()
    }

    async fn explain_here(&self, plan: &LogicalPlan, analyze: bool) -> Result<String> {
        let plan = self.physical(plan, analyze).await?;
        if analyze {
            let mut rows = execute_stream(plan.clone(), self.state.task_ctx())?;
            while rows.try_next().await?.is_some() {}
        }
        let shown = if analyze {
            DisplayableExecutionPlan::with_metrics(plan.as_ref())
        } else {
            DisplayableExecutionPlan::new(plan.as_ref())
        };
        Ok(shown.set_metric_types(vec![MetricType::Summary]).indent(false).to_string())
    }

    /// The one value of an expression that needs no row. It may hold a subquery.
    pub async fn constant(&self, expr: Expr) -> Result<ArrayRef> {
        let batches: Vec<RecordBatch> = self
            .query(build::select(vec![SelectItem::UnnamedExpr(expr)], Vec::new(), None))
            .await?
            .try_collect()
            .await?;
        match batches.as_slice() {
            [batch] if batch.num_rows() == 1 => Ok(batch.column(0).clone()),
            _ => bail!("one value is needed here, and the expression gives several or none"),
        }
    }

    pub async fn text(&self, expr: Expr) -> Result<String> {
        if let Expr::Value(literal) = &expr
            && let Value::SingleQuotedString(text) | Value::Number(text, _) = &literal.value
        {
            return Ok(text.clone());
        }
        let (typed, array, mut text) = (expr.to_string(), self.constant(expr).await?, String::new());
        let values = Values::new(&array)?;
        if values.is_null(0) {
            bail!("{typed} is NULL, and a value is needed here");
        }
        values.write_text(0, &mut text).map(|()| text)
    }

    pub async fn instant(&self, expr: Expr) -> Result<Instant> {
        let text = self.text(expr).await?;
        Instant::parse(&text)
            .ok_or_else(|| invalid!("'{text}' is not a time; write one like '2026-01-05 14:30:00'"))
    }
}

fn only_passes_rows(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::TableScan(scan) => scan.source.get_logical_plan().is_none(),
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::Limit(_)
        | LogicalPlan::SubqueryAlias(_) => {
            let has_subquery = |expr: &datafusion::logical_expr::Expr| !crate::scan::is_self_contained(expr);
            !plan.expressions().iter().any(has_subquery) && plan.inputs().into_iter().all(only_passes_rows)
        }
        _ => false,
    }
}

fn as_shown(plan: &LogicalPlan, rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
    let schema = shown_schema(plan, &rows.schema());
    let rename = {
        let schema = schema.clone();
        move |batch: RecordBatch| {
            let options = RecordBatchOptions::new()
                .with_row_count(Some(batch.num_rows()))
                .with_match_field_names(false);
            Ok(RecordBatch::try_new_with_options(schema.clone(), batch.columns().to_vec(), &options)?)
        }
    };
    Box::pin(RecordBatchStreamAdapter::new(schema, rows.map(move |batch| batch.and_then(&rename))))
}

/// The names come from the logical plan, because the physical one numbers those that repeat.
fn shown_schema(plan: &LogicalPlan, physical: &Schema) -> SchemaRef {
    let fields = plan.schema().fields().iter().zip(physical.fields());
    Arc::new(Schema::new(
        fields
            .map(|(named, typed)| {
                Field::new(sql::display_name(named.name()), typed.data_type().clone(), true)
            })
            .collect::<Vec<_>>(),
    ))
}
