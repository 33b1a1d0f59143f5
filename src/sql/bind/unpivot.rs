//! `UNPIVOT`: the names and the values of some columns become arrays, which are taken apart side by side.

use sqlparser::ast::{self, ExprWithAlias, NullInclusion};

use super::from::FromItem;
use super::scope::{Clause, InStar, Scope, Selected};
use super::stage::Stage;
use super::{Binder, Output, Relation};
use crate::error::{Result, bail};
use crate::sql::plan::{Col, operators};
use crate::sql::typing::{self, Text, Typed};

pub struct Unpivot<'q> {
    /// The names of the new columns: one for the old columns' names, and one or more for their values.
    pub name: &'q ast::Ident,
    pub values: &'q ast::Expr,
    pub columns: &'q [ExprWithAlias],
    pub nulls: Option<&'q NullInclusion>,
}

impl Binder<'_> {
    pub(super) fn unpivot(&mut self, source: FromItem, unpivot: Unpivot<'_>) -> Result<Relation> {
        let mut value_names = Vec::new();
        for value in parts_of(unpivot.values) {
            let ast::Expr::Identifier(name) = value else {
                bail!("UNPIVOT needs a name for its values, not {value}")
            };
            value_names.push(&name.value);
        }
        self.within(Scope::new(source.names, Clause::Generator), |binder| {
            let mut labels = Vec::new();
            let mut by_value: Vec<Vec<Typed>> = vec![Vec::new(); value_names.len()];
            let mut used = Vec::new();
            for item in unpivot.columns {
                for (label, row) in binder.unpivoted_rows(item)? {
                    if row.len() != value_names.len() {
                        bail!("UNPIVOT names {} values, and {label} has {}", value_names.len(), row.len());
                    }
                    used.extend(row.iter().flat_map(|value| binder.inputs_of(&value.expr)));
                    labels.push(Typed::literal(label.as_str()));
                    by_value.iter_mut().zip(row).for_each(|(values, value)| values.push(value));
                }
            }

            let others = binder
                .scope()
                .from
                .columns
                .iter()
                .filter(|it| it.star == InStar::Yes && !used.contains(&it.column));
            let mut outputs: Vec<Output> =
                others.map(|it| Output::new(&it.name, it.column.clone())).collect();
            let mut results = Vec::new();
            let names = [&unpivot.name.value].into_iter().chain(value_names);
            for (name, values) in names.zip([labels].into_iter().chain(by_value)) {
                let array = binder.call_named("make_array", typing::unify(values, Text::Wins, "UNPIVOT")?)?;
                let element = binder.elements_of(array)?;
                let column = binder.names.fresh(name, &element.data_type);
                results.push((element.expr, column.clone()));
                outputs.push(Output::new(name, column));
            }
            let values: Vec<Col> = results[1..].iter().map(|(_, column)| column.clone()).collect();
            let mut stage = Stage::new(source.plan);
            binder.unnest(&mut stage, None)?;
            let mut plan = operators::extend(stage.plan, results)?;
            if unpivot.nulls != Some(&NullInclusion::IncludeNulls) {
                plan =
                    operators::filter(plan, values.iter().map(|value| value.expr().is_not_null()).collect())?;
            }
            Ok(Relation::unordered(plan, outputs))
        })
    }

    /// The label and the values of each row that one item of the list makes.
    fn unpivoted_rows(&mut self, item: &ExprWithAlias) -> Result<Vec<(String, Vec<Typed>)>> {
        let ExprWithAlias { expr, alias } = item;
        if let Some(columns) = self.for_each_column(expr, alias.as_ref())? {
            return Ok(columns.into_iter().map(|Selected { name, value }| (name, vec![value])).collect());
        }
        let mut names = Vec::new();
        let mut row = Vec::new();
        for part in parts_of(expr) {
            let (value, name) = self.named_expr(part)?;
            let of_input = || self.inputs_of(&value.expr).first().map(|column| column.label().to_owned());
            names.push(name.or_else(of_input).unwrap_or_else(|| part.to_string()));
            row.push(value);
        }
        Ok(vec![(alias.as_ref().map_or_else(|| names.join("_"), |alias| alias.value.clone()), row)])
    }
}

fn parts_of(expr: &ast::Expr) -> &[ast::Expr] {
    match expr {
        ast::Expr::Tuple(parts) => parts,
        ast::Expr::Nested(inner) => parts_of(inner),
        other => std::slice::from_ref(other),
    }
}
