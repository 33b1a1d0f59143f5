//! From an optimized plan to one that runs.

mod interrupt;
mod kept;
mod key_filters;
mod planning;
mod recursion;
mod spilling;
mod subplan_scan;
mod top_k;

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::datasource::provider_as_source;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::metrics::MetricType;

pub use planning::Planning;

use self::kept::{Kept, Rerunnable};
use self::recursion::Recursion;
use self::subplan_scan::{Producer, ProducerTable};
use crate::error::Result;
use crate::sql::{QueryPlan, Subplan, SubplanId, SubplanTable};

pub struct PhysicalPlan {
    pub root: Arc<dyn ExecutionPlan>,
    /// What it must be run in.
    pub task: Arc<TaskContext>,
    /// The plans of the subplans, each with its heading for `EXPLAIN`.
    parts: Vec<(String, Arc<dyn ExecutionPlan>)>,
}

impl PhysicalPlan {
    pub async fn new(plan: QueryPlan, planning: Planning) -> Result<Self> {
        let job = &planning.job;
        let QueryPlan { root, subplans } = plan;
        let needed = subplans.needed_by(&root);
        let mut planner = Planner { planning: &planning, producers: BTreeMap::new() };
        let mut parts = Vec::new();
        for id in needed {
            let producer = match subplans.get(id) {
                Subplan::Shared { plan, is_pinned: _ } => {
                    let plan = planner.plan(plan.clone()).await?;
                    parts.push((format!("Subplan {id}, computed once"), plan.clone()));
                    Producer::Kept(Arc::new(Kept::of(Rerunnable::new(plan), job)))
                }
                Subplan::WorkTable => Producer::Kept(Arc::default()),
                Subplan::Recursion(recursion) => {
                    let seed = planner.plan(recursion.seed.clone()).await?;
                    let step = planner.plan(recursion.step.clone()).await?;
                    parts.push((format!("Subplan {id}, first round"), seed.clone()));
                    parts.push((
                        format!("Subplan {id}, each round on subplan {}", recursion.work_table),
                        step.clone(),
                    ));
                    let mut derived = subplans.needed_by(&recursion.step);
                    derived.retain(|id| {
                        let mut plans = subplans.get(*id).plans().into_iter();
                        plans.any(|plan| subplans.needed_by(plan).contains(&recursion.work_table))
                    });
                    Producer::Recursion(Arc::new(Recursion {
                        seed: Rerunnable::new(seed),
                        step: Rerunnable::new(step),
                        work_table: planner.kept(recursion.work_table).unwrap_or_default(),
                        derived: derived.into_iter().filter_map(|id| planner.kept(id)).collect(),
                        is_distinct: recursion.is_distinct,
                        job: job.clone(),
                    }))
                }
            };
            planner.producers.insert(id, producer);
        }
        // The session's own task context would copy its tables of functions, which no finished plan needs.
        let task = TaskContext::default()
            .with_session_config(planning.state.config().clone())
            .with_runtime(planning.state.runtime_env().clone());
        Ok(Self { root: planner.plan(root).await?, task: Arc::new(task), parts })
    }

    /// The text of `EXPLAIN`.
    pub fn describe(&self, with_metrics: bool) -> String {
        let describe = |plan: &Arc<dyn ExecutionPlan>| {
            let shown = match with_metrics {
                true => DisplayableExecutionPlan::with_metrics(plan.as_ref()),
                false => DisplayableExecutionPlan::new(plan.as_ref()),
            };
            shown.set_metric_types(vec![MetricType::Summary]).indent(false).to_string()
        };
        let mut text = describe(&self.root);
        for (heading, plan) in &self.parts {
            text.push_str(&format!("{heading}:\n"));
            text.extend(describe(plan).lines().map(|line| format!("  {line}\n")));
        }
        text
    }
}

struct Planner<'a> {
    planning: &'a Planning,
    producers: BTreeMap<SubplanId, Producer>,
}

impl Planner<'_> {
    /// The subplans that `plan` reads must have their producers.
    async fn plan(&self, plan: LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        let plan = plan.transform_up(|mut step| {
            let Some(table) = SubplanTable::read_by(&step) else { return Ok(Transformed::no(step)) };
            if let LogicalPlan::TableScan(scan) = &mut step {
                let producer = self.producers[&table.id].clone();
                scan.source = provider_as_source(Arc::new(ProducerTable {
                    id: table.id,
                    schema: scan.source.schema(),
                    producer,
                }));
            }
            Ok(Transformed::yes(step))
        });
        self.planning.plan(plan?.data).await
    }

    fn kept(&self, id: SubplanId) -> Option<Arc<Kept>> {
        match self.producers.get(&id)? {
            Producer::Kept(kept) => Some(kept.clone()),
            Producer::Recursion(_) => None,
        }
    }
}
