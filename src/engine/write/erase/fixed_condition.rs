//! A condition whose subqueries give the same answers before and after rows go, as `ERASE` needs:
//! it asks again at the end, when the files that they read may have been deleted.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use sqlparser::ast::{Expr, Query, ValueWithSpan, VisitMut, VisitorMut};

use crate::engine::query::Spool;
use crate::engine::session::Context;
use crate::engine::write::rows::Subject;
use crate::error::{Result, bail};
use crate::sql::{Qualifier, build, take_sources, unknown_functions_in};

pub struct FixedCondition {
    /// Names `kept` by placeholder, from position 1. Position 0 is the table's own.
    pub condition: Expr,
    pub kept: Vec<Arc<dyn TableProvider>>,
    /// The strings and numbers outside the subqueries.
    pub texts: Vec<String>,
}

impl FixedCondition {
    pub async fn of(context: &Context, subject: &Subject, mut condition: Expr) -> Result<Self> {
        // What a macro reads could not be fixed, and the values in it would not be found in the log.
        for name in unknown_functions_in(&condition) {
            if context.macro_text(&name).await?.is_some() {
                bail!("the condition of ERASE cannot use the macro {name}; write out what it stands for");
            }
        }
        let mut taker = Taker::default();
        let _ = condition.visit(&mut taker);
        let mut kept = Vec::new();
        let mut stand_ins = Vec::new();
        for query in taker.subqueries {
            stand_ins.push(stand_in_for(context, subject, Box::new(query), &mut kept).await?);
        }
        let _ = condition.visit(&mut Replacer(stand_ins.into_iter()));
        Ok(Self { condition, kept, texts: taker.texts })
    }
}

/// Keeps the result of a subquery. If that depends on the table's row, it keeps all that it reads.
async fn stand_in_for(
    context: &Context,
    subject: &Subject,
    mut query: Box<Query>,
    kept: &mut Vec<Arc<dyn TableProvider>>,
) -> Result<Query> {
    let keep = async |plan| Spool::of(context.run(&plan).await?, &context.job).await.map(|rows| rows.table());
    let open = context.open_query(query.clone(), Vec::new(), &[]).await?;
    if !context.planner().refers_to(&open, &subject.called, subject.base.definition.schema())? {
        kept.push(keep(context.plan(query).await?).await?);
        return Ok(*build::select_all(build::source(kept.len(), &Qualifier::alias("kept"))));
    }
    for source in take_sources(&mut query, kept.len() + 1)? {
        let source = context.open(source, &[]).await?;
        kept.push(keep(context.plan_source(source).await?).await?);
    }
    Ok(*query)
}

/// Takes the outermost subqueries out of a condition, and notes the literals that are left.
#[derive(Default)]
struct Taker {
    subqueries: Vec<Query>,
    texts: Vec<String>,
}

impl VisitorMut for Taker {
    type Break = ();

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
