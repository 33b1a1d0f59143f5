//! A condition whose subqueries give the same answers before and after rows go, as `ERASE` needs:
//! it asks again at the end, when the files that they read may have been deleted.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::TableProvider;
use futures::TryStreamExt;
use sqlparser::ast::{
    Expr, Ident, Query, SelectItem, ValueWithSpan, VisitMut, VisitorMut, visit_expressions,
};

use super::clues::Values;
use crate::engine::query::Spool;
use crate::engine::session::Context;
use crate::error::{Result, bail};
use crate::sql::{Qualifier, build, take_sources, unknown_functions_in};

/// How many of the values that subqueries give are looked for in texts.
const MAX_VALUES: usize = 1_000_000;

#[derive(Clone)]
pub(super) struct FixedCondition {
    /// Names `kept` by placeholder, from position 1. Position 0 is the table's own.
    pub condition: Expr,
    pub kept: Vec<Arc<dyn TableProvider>>,
    pub values: Arc<Values>,
}

/// One statement's condition, for all of its tables. They share the results of its subqueries.
pub struct FixedConditions {
    /// Without its subqueries.
    outline: Expr,
    subqueries: Vec<Query>,
    /// Those of them whose values are used, unlike that of an `EXISTS`.
    value_subqueries: Vec<Query>,
    /// The strings and numbers outside the subqueries.
    texts: Vec<String>,
    /// By which of the subqueries refer to the table's row.
    fixed: HashMap<Vec<bool>, FixedCondition>,
    has_failed: bool,
}

impl FixedConditions {
    pub async fn of(context: &Context, mut condition: Expr) -> Result<Self> {
        // What a macro reads could not be fixed, and the values in it would not be found in the log.
        for name in unknown_functions_in(&condition) {
            if context.macro_text(&name).await?.is_some() {
                bail!("the condition of ERASE cannot use the macro {name}; write out what it stands for");
            }
        }
        let mut taker = Taker::default();
        let _ = condition.visit(&mut taker);
        let Taker { subqueries, value_subqueries, texts } = taker;
        Ok(Self {
            outline: condition,
            subqueries,
            value_subqueries,
            texts,
            fixed: HashMap::new(),
            has_failed: false,
        })
    }

    /// Whether `text` holds one of the condition's strings, other than a very short one.
    pub fn has_text_in(&self, text: &str) -> bool {
        self.texts.iter().any(|own| own.len() >= 4 && text.contains(own.as_str()))
    }

    /// Whether the last try failed in opening or running a subquery, which no other table would change.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// The condition for a table that is `called` so, and has these `columns`.
    pub(super) async fn fix(
        &mut self,
        context: &Context,
        called: &Qualifier,
        columns: &SchemaRef,
    ) -> Result<FixedCondition> {
        self.has_failed = false;
        let mut are_correlated = Vec::new();
        for query in &self.subqueries {
            let open = context.open_query(Box::new(query.clone()), Vec::new(), &[]).await;
            self.has_failed = open.is_err();
            are_correlated.push(context.planner().refers_to(&open?, called, columns)?);
        }
        if are_correlated.contains(&true) {
            let checked = self.check_selected_names(context, called, columns).await;
            self.has_failed = checked.is_err();
            checked?;
        }
        if !self.fixed.contains_key(&are_correlated) {
            let fixed = self.run_subqueries(context, &are_correlated).await;
            self.has_failed = fixed.is_err();
            self.fixed.insert(are_correlated.clone(), fixed?);
        }
        Ok(self.fixed[&are_correlated].clone())
    }

    /// In `email IN (SELECT email FROM asked)`, SQL takes the second `email` from the erased table if
    /// `asked` has none. That would match every row.
    async fn check_selected_names(
        &self,
        context: &Context,
        called: &Qualifier,
        columns: &SchemaRef,
    ) -> Result<()> {
        for query in &self.value_subqueries {
            let names = selected_names(query);
            let mut outer = 0;
            for probe in names.iter().filter_map(|name| selecting(name, query)) {
                let probe = context.open_query(probe, Vec::new(), &[]).await?;
                outer += usize::from(context.planner().refers_to(&probe, called, columns).unwrap_or(false));
            }
            if let Some(name) = names.first().filter(|_| outer == names.len()) {
                bail!(
                    "the tables of the subquery have no column {name}, so it would select each row's own, and could match every row. Correct the name, or write {}.{name} if that is meant",
                    called.name
                );
            }
        }
        Ok(())
    }

    /// Keeps the result of each subquery. If that depends on the table's row, it keeps all that it reads.
    async fn run_subqueries(&self, context: &Context, are_correlated: &[bool]) -> Result<FixedCondition> {
        let keep = async |plan| Spool::of(context.run(&plan).await?, &context.job).await;
        let mut kept = Vec::new();
        let mut values = self.texts.clone();
        let mut replacements = Vec::new();
        for (query, is_correlated) in self.subqueries.iter().zip(are_correlated) {
            let mut query = Box::new(query.clone());
            if *is_correlated {
                for source in take_sources(&mut query, kept.len() + 1)? {
                    let source = context.open(source, &[]).await?;
                    kept.push(keep(context.plan_source(source).await?).await?.table());
                }
            } else {
                let rows = keep(context.plan(query).await?).await?;
                add_values(&rows, &mut values).await?;
                kept.push(rows.table());
                query = build::select_all(build::source(kept.len(), &Qualifier::alias("kept")));
            }
            replacements.push(*query);
        }
        let mut condition = self.outline.clone();
        let _ = condition.visit(&mut Replacer(replacements.into_iter()));
        Ok(FixedCondition { condition, kept, values: Values::of(&values)? })
    }
}

/// The names in the select list of a plain subquery. None if one of them has a table's name in front.
fn selected_names(query: &Query) -> Vec<Ident> {
    let Some(select) = query.body.as_select().filter(|select| !select.from.is_empty()) else {
        return Vec::new();
    };
    let mut names = Vec::new();
    let visit = visit_expressions(&select.projection, |expr| {
        match expr {
            Expr::Identifier(name) => names.push(name.clone()),
            Expr::CompoundIdentifier(_) => return ControlFlow::Break(()),
            _ => {}
        }
        ControlFlow::Continue(())
    });
    if visit.is_break() { Vec::new() } else { names }
}

/// A query for one name from the tables of `query`.
fn selecting(name: &Ident, query: &Query) -> Option<Box<Query>> {
    let item = SelectItem::UnnamedExpr(Expr::Identifier(name.clone()));
    let mut probe = build::select(vec![item], query.body.as_select()?.from.clone(), None);
    probe.with = query.with.clone();
    Some(probe)
}

/// Adds the strings and whole numbers among `rows`.
async fn add_values(rows: &Spool, values: &mut Vec<String>) -> Result<()> {
    let mut batches = rows.read();
    while values.len() < MAX_VALUES
        && let Some(batch) = batches.try_next().await?
    {
        for column in
            batch.columns().iter().filter(|it| it.data_type().is_integer() || it.data_type().is_string())
        {
            values.extend(
                cast(column, &DataType::Utf8)?.as_string::<i32>().iter().flatten().map(str::to_owned),
            );
        }
    }
    Ok(())
}

/// Takes the outermost subqueries out of a condition, and notes the literals that are left.
#[derive(Default)]
struct Taker {
    subqueries: Vec<Query>,
    value_subqueries: Vec<Query>,
    texts: Vec<String>,
}

impl VisitorMut for Taker {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if let Expr::InSubquery { subquery, .. } | Expr::Subquery(subquery) = expr {
            self.value_subqueries.push(Query::clone(subquery));
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let empty = build::select(Vec::new(), Vec::new(), None);
        self.subqueries.push(std::mem::replace(query, *empty));
        ControlFlow::Continue(())
    }

    fn pre_visit_value(&mut self, value: &mut ValueWithSpan) -> ControlFlow<()> {
        let text = value.value.clone().into_string().unwrap_or_else(|| value.to_string());
        self.texts.extend(text.split('%').filter(|part| !part.is_empty()).map(str::to_owned));
        ControlFlow::Continue(())
    }
}

/// Puts queries in the places that [`Taker`] left, in order.
struct Replacer(std::vec::IntoIter<Query>);

impl VisitorMut for Replacer {
    type Break = ();

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        if let Some(next) = self.0.next() {
            *query = next;
        }
        ControlFlow::Continue(())
    }
}
