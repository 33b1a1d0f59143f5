//! Subplans: parts of a query that stand outside its tree, and that the tree reads like tables.
//!
//! A `WITH` query is one, and so are the rows that a subquery takes its outer values from. Each runs
//! once however often it is read, so a query's cost cannot double with every level of nesting.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result as DfResult, internal_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{
    Expr, LogicalPlan, SubqueryAlias, TableProviderFilterPushDown, TableScan, TableType,
};
use datafusion::physical_plan::ExecutionPlan;

use super::{Col, columns_of, free_columns, operators};
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SubplanId(usize);

impl fmt::Display for SubplanId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug)]
pub enum Subplan {
    /// Rows that are computed once and kept. Unless `is_pinned`, a sole reader takes the plan in.
    Shared {
        plan: LogicalPlan,
        is_pinned: bool,
    },
    Recursion(Box<Recursion>),
    /// The rows that a recursion gave in its last round.
    WorkTable,
}

/// `seed UNION step`, where `step` runs on the last round's rows until it gives none.
#[derive(Clone, Debug)]
pub struct Recursion {
    pub seed: LogicalPlan,
    pub step: LogicalPlan,
    pub work_table: SubplanId,
    pub is_distinct: bool,
}

impl Subplan {
    pub fn plans(&self) -> Vec<&LogicalPlan> {
        match self {
            Self::Shared { plan, .. } => vec![plan],
            Self::Recursion(recursion) => vec![&recursion.seed, &recursion.step],
            Self::WorkTable => Vec::new(),
        }
    }

    pub fn map_plans(self, mut map: impl FnMut(LogicalPlan) -> Result<LogicalPlan>) -> Result<Self> {
        Ok(match self {
            Self::Shared { plan, is_pinned } => Self::Shared { plan: map(plan)?, is_pinned },
            Self::Recursion(recursion) => {
                let seed = map(recursion.seed)?;
                let step = map(recursion.step)?;
                Self::Recursion(Box::new(Recursion { seed, step, ..*recursion }))
            }
            Self::WorkTable => Self::WorkTable,
        })
    }
}

/// The subplans of one query.
#[derive(Clone, Debug, Default)]
pub struct Subplans(Vec<(Subplan, SchemaRef)>);

impl Subplans {
    pub fn get(&self, id: SubplanId) -> &Subplan {
        &self.0[id.0].0
    }

    pub fn set(&mut self, id: SubplanId, subplan: Subplan) {
        self.0[id.0].0 = subplan;
    }

    pub fn add(&mut self, subplan: Subplan, columns: &[Col]) -> SubplanId {
        let fields: Vec<_> = columns.iter().map(Col::field).collect();
        self.0.push((subplan, Arc::new(Schema::new(fields))));
        SubplanId(self.0.len() - 1)
    }

    /// `plan` must not refer to an enclosing query.
    pub fn share(&mut self, plan: LogicalPlan) -> SubplanId {
        let columns = columns_of(&plan);
        self.add(Subplan::Shared { plan, is_pinned: false }, &columns)
    }

    /// The rows of a subplan, with `columns` in place of its own.
    pub fn read(&self, id: SubplanId, columns: &[Col]) -> Result<LogicalPlan> {
        let (subplan, schema) = &self.0[id.0];
        let free_columns = match subplan {
            Subplan::Recursion(_) => subplan.plans().into_iter().flat_map(free_columns).collect(),
            Subplan::Shared { .. } | Subplan::WorkTable => Vec::new(),
        };
        let table = SubplanTable { id, schema: schema.clone(), free_columns };
        operators::scan("subplan", Arc::new(table), columns)
    }

    /// The subplans that `plan` needs, directly or not. Each comes after those that it reads.
    pub fn needed_by(&self, plan: &LogicalPlan) -> Vec<SubplanId> {
        let mut order = Vec::new();
        self.visit(plan, &mut BTreeSet::new(), &mut order);
        order
    }

    fn visit(&self, plan: &LogicalPlan, seen: &mut BTreeSet<SubplanId>, order: &mut Vec<SubplanId>) {
        for (id, _) in SubplanTable::scans_in(plan) {
            if seen.insert(id) {
                self.get(id).plans().into_iter().for_each(|plan| self.visit(plan, seen, order));
                order.push(id);
            }
        }
    }

    /// Moves each shared plan that has only one reader into that reader, where the optimizer sees it.
    pub fn inline_sole_readers(&mut self, root: LogicalPlan) -> Result<LogicalPlan> {
        let needed = self.needed_by(&root);
        let mut readers: BTreeMap<SubplanId, usize> = BTreeMap::new();
        for plan in needed.iter().flat_map(|id| self.get(*id).plans()).chain([&root]) {
            SubplanTable::scans_in(plan).iter().for_each(|(id, _)| *readers.entry(*id).or_default() += 1);
        }
        for id in needed {
            let inlined = self.get(id).clone().map_plans(|plan| self.inline(plan, &readers))?;
            self.set(id, inlined);
        }
        self.inline(root, &readers)
    }

    fn inline(&self, plan: LogicalPlan, readers: &BTreeMap<SubplanId, usize>) -> Result<LogicalPlan> {
        let inlined = plan.transform_up(|step| {
            if let LogicalPlan::TableScan(scan) = &step
                && let Some(table) = SubplanTable::read_by(&step)
                && let Subplan::Shared { plan, is_pinned: false } = self.get(table.id)
                && readers[&table.id] == 1
            {
                let aliased = SubqueryAlias::try_new(Arc::new(plan.clone()), scan.table_name.clone())?;
                return Ok(Transformed::yes(LogicalPlan::SubqueryAlias(aliased)));
            }
            Ok(Transformed::no(step))
        });
        Ok(inlined?.data)
    }
}

/// Stands for a subplan in the plans that read it, until the engine puts its rows there.
#[derive(Clone, Debug)]
pub struct SubplanTable {
    pub id: SubplanId,
    schema: SchemaRef,
    /// The columns of enclosing queries that the subplan refers to.
    pub(super) free_columns: Vec<Col>,
}

impl SubplanTable {
    /// The table that `step` reads, if it is a scan of a subplan.
    pub fn read_by(step: &LogicalPlan) -> Option<Self> {
        let LogicalPlan::TableScan(scan) = step else { return None };
        source_as_provider(&scan.source).ok()?.downcast_ref::<Self>().cloned()
    }

    pub fn scans_in(plan: &LogicalPlan) -> Vec<(SubplanId, TableScan)> {
        let mut scans = Vec::new();
        let _ = plan.apply(|step| {
            if let (Some(table), LogicalPlan::TableScan(scan)) = (Self::read_by(step), step) {
                scans.push((table.id, scan.clone()));
            }
            Ok(TreeNodeRecursion::Continue)
        });
        scans
    }
}

#[async_trait]
impl TableProvider for SubplanTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    /// Each reader still filters for itself. The subplan can skip the rows that none of them wants.
    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> DfResult<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> DfResult<Arc<dyn ExecutionPlan>> {
        internal_err!("subplan {} was given no rows", self.id)
    }
}
