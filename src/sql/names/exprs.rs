//! Respells the names inside expressions.

use std::ops::ControlFlow;

use sqlparser::ast::{AccessExpr, Expr, Query, VisitMut, VisitorMut, WindowType};

use super::scope::{Prefer, Scope};
use super::{Resolver, fold};
use crate::error::{Error, Result};
use crate::sql::build;

impl Resolver<'_> {
    /// Resolves every expression in `node`.
    pub(super) fn exprs(
        &mut self,
        node: &mut impl VisitMut,
        scope: &Scope<'_>,
        prefer: Prefer,
    ) -> Result<()> {
        let mut visitor = ExprVisitor { resolver: self, scope, prefer, subqueries: 0, calls: 0 };
        node.visit(&mut visitor).break_value().map_or(Ok(()), Err)
    }
}

struct ExprVisitor<'v, 'a> {
    resolver: &'v mut Resolver<'a>,
    scope: &'v Scope<'v>,
    prefer: Prefer,
    /// How many subqueries and function calls the walk is inside.
    subqueries: usize,
    calls: usize,
}

impl VisitorMut for ExprVisitor<'_, '_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        self.subqueries += 1;
        match (self.subqueries == 1).then(|| self.resolver.query(query, Some(self.scope))) {
            Some(Err(error)) => ControlFlow::Break(error),
            _ => ControlFlow::Continue(()),
        }
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Error> {
        self.subqueries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        if self.subqueries > 0 {
            return ControlFlow::Continue(());
        }
        let mut resolved = Ok(());
        match expr {
            Expr::CompoundIdentifier(parts) => resolved = self.scope.respell_path(parts),
            Expr::CompoundFieldAccess { root, access_chain } => {
                // `t.tags[1]` arrives as `t`, `.tags`, `[1]`; the leading names are one path.
                if let Expr::Identifier(first) = root.as_ref() {
                    let mut path = vec![first.clone()];
                    while let Some(AccessExpr::Dot(Expr::Identifier(next))) = access_chain.first() {
                        path.push(next.clone());
                        access_chain.remove(0);
                    }
                    if path.len() > 1 {
                        **root = Expr::CompoundIdentifier(path);
                    }
                }
                // The other names are fields, which DataFusion takes only as strings.
                for access in access_chain {
                    if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                        *access = AccessExpr::Dot(build::text(&field.value));
                    }
                }
            }
            Expr::Function(function) => {
                self.calls += 1;
                match &mut function.over {
                    Some(WindowType::NamedWindow(name)) => fold(name),
                    Some(WindowType::WindowSpec(spec)) => spec.window_name.iter_mut().for_each(fold),
                    None => {}
                }
            }
            _ => {}
        }
        resolved.err().map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }

    /// A bare name is resolved on the way up, so that what replaces it is not walked.
    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        // In `HAVING sum(added) > 0`, `added` is the column even if a result is called so too.
        let prefer = if self.calls > 0 { Prefer::Inputs } else { self.prefer };
        match expr {
            _ if self.subqueries > 0 => {}
            Expr::Function(_) => self.calls -= 1,
            Expr::Identifier(name) => match self.scope.respell_column(name, prefer) {
                Ok(Some(merged)) => *expr = merged.clone(),
                Ok(None) => {}
                Err(error) => return ControlFlow::Break(error),
            },
            _ => {}
        }
        ControlFlow::Continue(())
    }
}
