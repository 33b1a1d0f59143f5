//! `COLUMNS(…)`, which repeats the expression around it for each column that it picks.

use std::ops::ControlFlow;

use datafusion::common::ScalarValue;
use regex::Regex;
use sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, FunctionArguments, Query, SelectItem, VisitMut, VisitorMut,
};

use super::Binder;
use super::environment::Argument;
use super::from::last_name;
use super::scope::Selected;
use crate::error::{Result, bail, did_you_mean, invalid};
use crate::sql::build;
use crate::sql::functions::{self, literal_text};
use crate::sql::typing::Typed;
use crate::table::schema::same_name;

/// The parameter that stands for the present column. Those for `*COLUMNS(…)` have a number after it.
const COLUMN: &str = "\0column";

impl Binder<'_> {
    /// `None` if `expr` has no `COLUMNS`. Each result has its column's name, or `alias` with `\1` and
    /// the like standing for the groups of the regular expression.
    pub(super) fn for_each_column(
        &mut self,
        expr: &ast::Expr,
        alias: Option<&ast::Ident>,
    ) -> Result<Option<Vec<Selected>>> {
        let has_call = ast::visit_expressions(expr, |part| match selector_of(part) {
            Some(_) => ControlFlow::Break(()),
            None => ControlFlow::Continue(()),
        });
        if has_call.is_continue() {
            return Ok(None);
        }
        let mut template = expr.clone();
        let mut taker = Taker::default();
        let _ = template.visit(&mut taker);
        let mut environment = self.environment.clone();
        for (at, selector) in taker.unpacked.iter().enumerate() {
            let values = self.picked(selector)?.into_iter().map(|column| column.value).collect();
            environment = environment.with(&format!("{COLUMN}{at}"), Argument::Values(values));
        }
        let Some(selector) = taker.repeated.first() else {
            if taker.unpacked.is_empty() {
                return Ok(None);
            }
            let name = alias.map_or_else(
                || super::select_list::name_at(self.scope().selected.len()),
                |it| it.value.clone(),
            );
            return Ok(Some(vec![Selected {
                name,
                value: self.inside(environment, |it| it.expr(&template))?,
            }]));
        };
        if taker.repeated.iter().any(|other| other != selector) {
            return Err(invalid!("each COLUMNS in one expression must be the same").about("COLUMNS"));
        }
        let mut results = Vec::new();
        for Selected { name, value } in self.picked(selector)? {
            let own = environment.clone().with(COLUMN, Argument::Value(value));
            let value = self.inside(own, |binder| binder.expr(&template))?;
            let name = alias.map_or(Ok(name.clone()), |alias| renamed(&name, selector, &alias.value))?;
            results.push(Selected { name, value });
        }
        Ok(Some(results))
    }

    /// The columns that the argument of `COLUMNS` picks: a `*`, a regular expression, a lambda or a list of names.
    fn picked(&mut self, selector: &FunctionArgExpr) -> Result<Vec<Selected>> {
        let star = match selector {
            FunctionArgExpr::WildcardWithOptions(options) => SelectItem::Wildcard(options.clone()),
            FunctionArgExpr::QualifiedWildcard(table) => SelectItem::QualifiedWildcard(
                ast::SelectItemQualifiedWildcardKind::ObjectName(table.clone()),
                Default::default(),
            ),
            FunctionArgExpr::Wildcard | FunctionArgExpr::Expr(_) => build::wildcard(),
        };
        let all = self.select_item(&star)?;
        let picked = match selector {
            FunctionArgExpr::Expr(ast::Expr::Lambda(lambda)) => {
                let closure = self.closure(lambda);
                let mut picked = Vec::new();
                for column in all {
                    match self.apply_closure(&closure, vec![Typed::literal(column.name.as_str())])?.constant()
                    {
                        Some(ScalarValue::Boolean(is_picked)) => {
                            picked.extend(is_picked.filter(|it| *it).map(|_| column))
                        }
                        _ => bail!("the lambda of COLUMNS must be a condition on a column's name alone"),
                    }
                }
                picked
            }
            FunctionArgExpr::Expr(other) => picked_by(all, self.expr(other)?.constant())?,
            _ => all,
        };
        if picked.is_empty() {
            return Err(invalid!("COLUMNS picks no column; DESCRIBE lists those there are").about("COLUMNS"));
        }
        Ok(picked)
    }
}

fn picked_by(mut all: Vec<Selected>, constant: Option<ScalarValue>) -> Result<Vec<Selected>> {
    if let Some(pattern) = constant.as_ref().and_then(|text| text.try_as_str()?) {
        let regex = compiled(pattern)?;
        all.retain(|column| regex.is_match(&column.name));
        return Ok(all);
    }
    let Some(ScalarValue::List(names)) = constant else {
        bail!(
            "COLUMNS takes *, a regular expression, a lambda or a list of names, and these must be constants"
        )
    };
    let mut wanted = Vec::new();
    for at in 0..names.values().len() {
        let name = ScalarValue::try_from_array(names.values(), at)?.to_string();
        if !all.iter().any(|column| same_name(&column.name, &name)) {
            let hint = did_you_mean(&name, all.iter().map(|column| &column.name));
            return Err(invalid!("there is no column {name}{hint}").about(&name));
        }
        wanted.push(name);
    }
    all.retain(|column| wanted.iter().any(|name| same_name(name, &column.name)));
    Ok(all)
}

fn compiled(pattern: &str) -> Result<Regex> {
    Regex::new(pattern)
        .map_err(|cause| invalid!("'{pattern}' is not a regular expression: {cause}").about(pattern))
}

/// `\0` is the column's name, and `\1` to `\9` are what the groups matched in it.
fn renamed(name: &str, selector: &FunctionArgExpr, alias: &str) -> Result<String> {
    let pattern = if let FunctionArgExpr::Expr(expr) = selector { literal_text(expr) } else { None };
    let regex = compiled(pattern.unwrap_or(""))?;
    let groups = regex.captures(name);
    let fill = |mark: &regex::Captures<'_>| match mark[1].parse().unwrap_or(0) {
        0 => name.to_owned(),
        group => groups.as_ref().and_then(|groups| groups.get(group)).map_or("", |it| it.as_str()).to_owned(),
    };
    Ok(compiled(r"\\([0-9])")?.replace_all(alias, fill).into_owned())
}

fn is_called(call: &ast::Function, name: &str) -> bool {
    last_name(&call.name).eq_ignore_ascii_case(name)
}

/// The argument, if `expr` is a call of `COLUMNS`.
fn selector_of(expr: &ast::Expr) -> Option<&FunctionArgExpr> {
    let ast::Expr::Function(call) = expr else { return None };
    let FunctionArguments::List(list) = &call.args else { return None };
    let [FunctionArg::Unnamed(selector)] = list.args.as_slice() else { return None };
    is_called(call, "columns").then_some(selector)
}

/// Puts a parameter in place of each `COLUMNS` that is not in a subquery.
#[derive(Default)]
struct Taker {
    repeated: Vec<FunctionArgExpr>,
    /// Those of `UNPACK(COLUMNS(…))`, whose columns become arguments of one call.
    unpacked: Vec<FunctionArgExpr>,
    open_queries: usize,
}

impl VisitorMut for Taker {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.open_queries += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.open_queries -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<()> {
        let name = match &*expr {
            _ if self.open_queries > 0 => return ControlFlow::Continue(()),
            ast::Expr::Function(call)
                if is_called(call, "unpack")
                    && let Some([inner]) = functions::arguments(call).as_deref()
                    && let Some(selector) = selector_of(inner) =>
            {
                self.unpacked.push(selector.clone());
                format!("{COLUMN}{}", self.unpacked.len() - 1)
            }
            other if let Some(selector) = selector_of(other) => {
                self.repeated.push(selector.clone());
                COLUMN.to_owned()
            }
            _ => return ControlFlow::Continue(()),
        };
        *expr = ast::Expr::Identifier(build::ident(name));
        ControlFlow::Continue(())
    }
}
