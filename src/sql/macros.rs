//! Macros: which calls may be of one, and one that is ready to be bound.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use sqlparser::ast::{self, SelectItem};

use super::functions::catalog;
use super::{Inputs, Macro, OpenQuery, build};
use crate::error::{Result, did_you_mean, invalid, unknown_variable};

/// A macro that is ready to be bound.
pub struct OpenMacro {
    pub(super) parameters: Vec<String>,
    /// The body, and then each parameter's default, which is `*` if it has none.
    items: Vec<SelectItem>,
    inputs: Inputs,
}

impl OpenMacro {
    /// A query that holds all of a macro's expressions, so that what they read can be opened as any query's is.
    pub fn query_of(called: &Macro) -> Box<ast::Query> {
        let defaults = called.parameters.iter().map(|(_, default)| default.clone());
        let exprs = [Some(called.body.clone())].into_iter().chain(defaults);
        build::select(
            exprs.map(|expr| expr.map_or_else(build::wildcard, SelectItem::UnnamedExpr)).collect(),
            Vec::new(),
            None,
        )
    }

    /// `open` is made from [`Self::query_of`].
    pub fn new(called: Macro, open: OpenQuery) -> Self {
        let items =
            if let ast::SetExpr::Select(select) = *open.query.body { select.projection } else { Vec::new() };
        Self {
            parameters: called.parameters.into_iter().map(|(name, _)| name).collect(),
            items,
            inputs: open.inputs,
        }
    }

    /// Refuses a body that calls no known function or, in a stored macro, has a variable. Its types
    /// can be checked only when it is called.
    pub fn check(&self, is_temporary: bool) -> Result<()> {
        if let Some(name) =
            unknown_functions_in(&self.items).iter().find(|it| !self.inputs.macros.contains_key(*it))
        {
            let hint = did_you_mean(name, catalog::function_names());
            return Err(invalid!("there is no function {name}{hint}").about(name));
        }
        let walk = ast::visit_expressions(&self.items, |expr| match expr {
            ast::Expr::Value(literal)
                if !is_temporary && let ast::Value::Placeholder(mark) = &literal.value =>
            {
                ControlFlow::Break(unknown_variable(mark))
            }
            _ => ControlFlow::Continue(()),
        });
        walk.break_value().map_or(Ok(()), Err)
    }

    pub(super) fn body(&self) -> &ast::Expr {
        self.item(0).expect("the query of a macro starts with its body")
    }

    pub(super) fn default(&self, parameter: usize) -> Option<&ast::Expr> {
        self.item(parameter + 1)
    }

    pub(super) fn inputs(&self) -> &Inputs {
        &self.inputs
    }

    fn item(&self, at: usize) -> Option<&ast::Expr> {
        if let SelectItem::UnnamedExpr(expr) = self.items.get(at)? { Some(expr) } else { None }
    }
}

/// The names, in lower case, of the functions in `node` that are not lakesh's own, and so may be macros.
pub fn unknown_functions_in(node: &impl ast::Visit) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let _ = ast::visit_expressions(node, |expr| {
        if let ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(_), .. }) = expr {
            names.extend(name.0.last().and_then(|part| Some(part.as_ident()?.value.to_lowercase())));
        }
        ControlFlow::<()>::Continue(())
    });
    names.retain(|name| is_macro_name(name));
    names
}

/// Whether a macro can have this name, which is in lower case.
pub fn is_macro_name(name: &str) -> bool {
    let is_word =
        name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    is_word
        && name.len() <= 100
        && catalog::find(name).is_none()
        && !["unpack", "rollup", "cube"].contains(&name)
}
