//! The items in `FROM`: tables, views, subqueries and table functions.

use std::mem::{replace, take};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::logical_expr::{LogicalPlan, SortExpr};
use sqlparser::ast::{ObjectName, TableAlias, TableAliasColumnDef, TableFactor, TableFunctionArgs};

use super::environment::Environment;
use super::scope::{Clause, InStar, Namespace, Scope};
use super::unnest::{Numbering, ordinality};
use super::unpivot::Unpivot;
use super::{Binder, Output, Relation, refuse_present};
use crate::error::{Context, Result, counted, invalid};
use crate::ingest::{NAMED_ONLY, is_file_column};
use crate::sql::parse::Pivot;
use crate::sql::plan::{Col, operators};
use crate::sql::prepare::{Input, OpenQuery};
use crate::sql::sources::{position_of_placeholder, schema_of_placeholder};
use crate::sql::{MAX_VIEW_USES, Qualifier, too_many_view_uses};

/// One item in `FROM`, or several that are joined.
pub struct FromItem {
    pub plan: LogicalPlan,
    pub names: Namespace,
    pub ordering: Vec<SortExpr>,
}

impl Binder<'_> {
    pub(super) fn table_factor(&mut self, factor: &TableFactor) -> Result<FromItem> {
        let refusal =
            |clause: &str, advice: &str| Err(invalid!("{clause} is not supported; {advice}").about(clause));
        match factor {
            // `take_sources` has dealt with versions, hints and partitions.
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints: _,
                version: _,
                with_ordinality,
                partitions: _,
                json_path,
                sample,
                index_hints,
            } => {
                let is_odd = json_path.is_some() || !index_hints.is_empty();
                refuse_present(&[(is_odd, "this after a table", "leave it out")])?;
                let item = match args {
                    Some(TableFunctionArgs { args, settings: _ }) => {
                        self.function_in_from(name, args, *with_ordinality, alias.as_ref())?
                    }
                    None => {
                        let advice = "number the rows with row_number() OVER ()";
                        refuse_present(&[(*with_ordinality, "WITH ORDINALITY after a table", advice)])?;
                        self.named_table(name, alias.as_ref())?
                    }
                };
                self.sampled(item, sample.as_ref())
            }
            TableFactor::Function { lateral: _, name, args, with_ordinality, alias } => {
                self.function_in_from(name, args, *with_ordinality, alias.as_ref())
            }
            TableFactor::Derived { lateral: _, subquery, alias, sample } => {
                let item = item(self.query(subquery)?, None, alias.as_ref(), &[])?;
                self.sampled(item, sample.as_ref())
            }
            TableFactor::UNNEST { alias, array_exprs, with_offset, with_offset_alias, with_ordinality } => {
                let name = with_offset_alias.as_ref().map_or("offset", |alias| &alias.value);
                let numbering = ordinality(*with_ordinality).or(with_offset.then_some((name, 0)));
                function_item(self.unnest_table(array_exprs, numbering)?, "unnest", numbering, alias.as_ref())
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                let joined = self.joins(table_with_joins)?;
                let Some(alias) = alias else { return Ok(joined) };
                let stars: Vec<InStar> = joined.names.columns.iter().map(|it| it.star).collect();
                let columns =
                    joined.names.columns.into_iter().map(|it| Output::new(it.name, it.column)).collect();
                item(Relation::unordered(joined.plan, columns), None, Some(alias), &stars)
            }
            TableFactor::Pivot {
                table,
                aggregate_functions,
                value_column,
                value_source: _,
                default_on_null,
                alias,
            } => {
                let Some(pivot) = Pivot::unpack(aggregate_functions, value_column) else {
                    return refusal("this PIVOT", "write PIVOT (aggregate FOR column IN (values))");
                };
                let source = self.table_factor(table)?;
                item(self.pivot(source, &pivot, default_on_null.as_ref())?, None, alias.as_ref(), &[])
            }
            TableFactor::Unpivot { table, value, name, columns, null_inclusion, alias } => {
                let unpivot = Unpivot { name, values: value, columns, nulls: null_inclusion.as_ref() };
                let source = self.table_factor(table)?;
                item(self.unpivot(source, unpivot)?, None, alias.as_ref(), &[])
            }
            TableFactor::MatchRecognize { .. } => refusal("MATCH_RECOGNIZE", "use window functions"),
            TableFactor::TableFunction { .. } => refusal("TABLE", "name the function directly"),
            TableFactor::JsonTable { .. } => refusal("JSON_TABLE", "use from_json and UNNEST"),
            TableFactor::OpenJsonTable { .. } => refusal("OPENJSON", "use from_json and UNNEST"),
            TableFactor::XmlTable { .. } => refusal("XMLTABLE", "convert the data to JSON"),
            TableFactor::SemanticView { .. } => refusal("SEMANTIC_VIEW", "use a view"),
        }
    }

    /// A source that the engine has opened, or a `WITH` query.
    fn named_table(&mut self, written: &ObjectName, alias: Option<&TableAlias>) -> Result<FromItem> {
        let inputs = self.inputs;
        let name = last_name(written);
        let called = alias.map_or(name, |alias| &alias.name.value);
        let mut stars = Vec::new();
        let relation = match position_of_placeholder(name).and_then(|position| inputs.sources.get(position)) {
            Some(Input::Table(table)) => {
                for field in table.schema().fields() {
                    stars.push(if is_file_column(field) {
                        InStar::No
                    } else if field.metadata().contains_key(NAMED_ONLY) {
                        InStar::Warns
                    } else {
                        InStar::Yes
                    });
                }
                self.table(called, table)?
            }
            Some(Input::View(name, view)) => self.view(name, view)?,
            None => self.read_with_query(name)?,
        };
        let qualifier = Qualifier { schema: schema_of_placeholder(written), name: called.to_owned() };
        item(relation, Some(qualifier), alias, &stars)
    }

    pub(super) fn table(&mut self, name: &str, table: &Arc<dyn TableProvider>) -> Result<Relation> {
        let schema = table.schema();
        let columns: Vec<Col> = schema.fields().iter().map(|field| self.names.stored(field)).collect();
        let plan = operators::scan(name, table.clone(), &columns)?;
        let outputs =
            schema.fields().iter().zip(columns).map(|(field, column)| Output::new(field.name(), column));
        Ok(Relation::unordered(plan, outputs.collect()))
    }

    fn function_in_from(
        &mut self,
        name: &ObjectName,
        args: &[sqlparser::ast::FunctionArg],
        with_ordinality: bool,
        alias: Option<&TableAlias>,
    ) -> Result<FromItem> {
        let name = last_name(name).to_lowercase();
        let numbering = ordinality(with_ordinality);
        function_item(self.table_function(&name, args, numbering)?, &name, numbering, alias)
    }
}

impl<'a> Binder<'a> {
    /// A view sees nothing of the query that reads it.
    fn view(&mut self, name: &str, view: &'a OpenQuery) -> Result<Relation> {
        self.view_uses += 1;
        if self.view_uses > MAX_VIEW_USES {
            return Err(too_many_view_uses());
        }
        let inputs = replace(&mut self.inputs, &view.inputs);
        let with_queries = take(&mut self.with_queries);
        let scopes = replace(&mut self.scopes, vec![Scope::new(Namespace::default(), Clause::From)]);
        self.open_views += 1;
        let relation = self.inside(Environment::default(), |binder| binder.query(&view.query));
        self.open_views -= 1;
        self.scopes = scopes;
        self.with_queries = with_queries;
        self.inputs = inputs;
        if self.open_views == 0 { relation.context(|| format!("in the view {name}")) } else { relation }
    }
}

/// A function's only column also answers to the function's name and to the alias, as in PostgreSQL.
fn function_item(
    mut rows: Relation,
    function: &str,
    numbering: Numbering<'_>,
    alias: Option<&TableAlias>,
) -> Result<FromItem> {
    let mut stars = vec![InStar::Yes; rows.columns.len()];
    if let [only] = &rows.columns[..rows.columns.len() - usize::from(numbering.is_some())]
        && alias.is_none_or(|alias| alias.columns.is_empty())
    {
        let column = only.column.clone();
        for name in [function].into_iter().chain(alias.map(|alias| alias.name.value.as_str())) {
            rows.columns.push(Output::new(name, column.clone()));
            stars.push(InStar::No);
        }
    }
    let called = alias.map_or(function, |alias| &alias.name.value);
    item(rows, Some(Qualifier::alias(called)), alias, &stars)
}

/// A relation goes by its `qualifier`, or else by its alias. A column that `stars` leaves out is in `*`.
fn item(
    relation: Relation,
    qualifier: Option<Qualifier>,
    alias: Option<&TableAlias>,
    stars: &[InStar],
) -> Result<FromItem> {
    let Relation { plan, mut columns, ordering } = relation;
    if let Some(alias) = alias {
        rename_columns(&mut columns, alias)?;
    }
    let stars = stars.iter().copied().chain(std::iter::repeat(InStar::Yes));
    let name = qualifier.or(alias.map(|alias| Qualifier::alias(&alias.name.value)));
    Ok(FromItem {
        plan,
        names: Namespace::with_stars(name, columns.into_iter().zip(stars).collect()),
        ordering,
    })
}

/// The names in `AS t(a, b)` go to the first columns.
pub fn rename_columns(columns: &mut [Output], alias: &TableAlias) -> Result<()> {
    let TableAlias { explicit: _, name: table, columns: names, at } = alias;
    let has_type = names.iter().any(|TableAliasColumnDef { name: _, data_type }| data_type.is_some());
    if at.is_some() || has_type {
        return Err(invalid!("the alias {} can list only names; to give a type, use CAST", table.value)
            .at(table.span));
    }
    if names.len() > columns.len() {
        let has = counted(columns.len() as u64, "column");
        return Err(invalid!("{} has {has}, and {} names are given", table.value, names.len()).at(table.span));
    }
    for (column, alias) in columns.iter_mut().zip(names) {
        column.name = alias.name.value.clone();
    }
    Ok(())
}

pub fn last_name(name: &ObjectName) -> &str {
    name.0.last().and_then(|part| part.as_ident()).map_or("", |part| &part.value)
}
