//! The expressions that a table's definition holds as text: its constraints, invariants, defaults and
//! generated columns. Other tools evaluate them too, so they are kept in [Spark's SQL](crate::sql::spark).

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{DataType, Field};
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use datafusion::logical_expr::ExprSchemable;
use datafusion::physical_expr::PhysicalExpr;
use sqlparser::ast::Expr;

use crate::engine::session::Context;
use crate::error::{Context as _, Error, Result, bail, invalid};
use crate::scan::{Predicate, columns_of};
use crate::sql::spark::{self, Dialect};
use crate::sql::{build, parse_expr};
use crate::storage::CacheKey;
use crate::table::features::column_rules::{DEFAULT, GENERATION, is_generated, is_generated_or_identity};
use crate::table::schema::{StructField, metadata_text, set_metadata};
use crate::table::{Definition, History, Snapshot};
use crate::types::Converter;
use crate::variant::is_variant;

/// A column whose values an expression gives.
#[derive(Clone)]
pub struct Derived {
    pub field: Field,
    pub expr: Arc<dyn PhysicalExpr>,
}

impl Derived {
    /// A value that fails, or does not fit the column, is an error.
    pub fn values(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let name = self.field.name();
        let values = self.expr.evaluate(rows).and_then(|values| values.into_array(rows.num_rows()));
        Converter::SQL.exactly(
            &values.context(|| format!("the column {name}"))?,
            self.field.data_type(),
            name,
        )
    }
}

/// Whether other tools can be given a constraint.
enum Sharing {
    /// Its text in Spark's SQL.
    As(String),
    /// The part that they might compute otherwise.
    StoppedBy(String),
}

/// Reads and writes the expressions of one definition.
pub struct Expressions<'a> {
    context: &'a Context,
    definition: &'a Definition,
    /// The table before the statement. A word in double quotes is a name if either has such a column.
    base: Option<&'a Arc<Snapshot>>,
}

impl<'a> Expressions<'a> {
    pub fn of(context: &'a Context, definition: &'a Definition) -> Self {
        Self { context, definition, base: None }
    }

    pub fn with_base(self, base: Option<&'a Arc<Snapshot>>) -> Self {
        Self { base, ..self }
    }

    pub fn condition(&self, text: &str, dialect: Dialect) -> Result<Predicate> {
        let test =
            self.context_for(dialect).predicate(self.meaning(text, dialect)?, self.definition.schema())?;
        if dialect == Dialect::Lakesh {
            return Ok(test);
        }
        match self.first_unshared(&self.parse(text, dialect)?, dialect) {
            Some(cast @ Expr::Cast { .. }) => return Err(not_as_in_spark(&cast)),
            Some(part) => self.context.job.warn(format!("lakesh may not compute {part} as Spark does")),
            None => {}
        }
        Ok(test)
    }

    /// Whose SQL a constraint is in. Most texts mean the same in both, and for the others the log tells.
    pub async fn dialect_of(&self, name: &str, text: &str) -> Result<Dialect> {
        let key = format!("{}{name}", Definition::CONSTRAINT_PREFIX);
        let [ours, theirs] =
            [Dialect::Lakesh, Dialect::Spark].map(|dialect| self.meaning(text, dialect).ok());
        let is_shared = |expr: &Expr| self.first_unshared(expr, Dialect::Lakesh).is_none();
        let is_ambiguous = ours != theirs || !ours.as_ref().is_some_and(is_shared);
        let Some(base) =
            self.base.filter(|base| is_ambiguous && base.definition.property(&key) == Some(text))
        else {
            return Ok(Dialect::Lakesh);
        };
        let look_up = async {
            let is_ours = ours.is_some() && History::load(base).await?.stores_as_typed(&key);
            Ok((if is_ours { Dialect::Lakesh } else { Dialect::Spark }, text.len()))
        };
        let file = format!("{}#{}#{key}={text}", base.table.folder.url(), base.definition.table_id()).into();
        Ok(*base.table.cache.get_or_load(CacheKey { file, kind: "dialect", part: (0, 0) }, look_up).await?)
    }

    /// What computes a column's default, or generates its values. `None` if it has neither.
    pub fn computed(&self, column: usize) -> Option<Result<Derived>> {
        let field = &self.definition.fields[column];
        let (key, text) = expression_of(field)?;
        let compile = || {
            let written = self.parse(&text, Dialect::Spark)?;
            let planned = self.plan(spark::in_own_terms(written.clone()), Dialect::Spark)?;
            if let Some(part) = self.first_unshared(&written, Dialect::Spark) {
                return Err(not_as_in_spark(&part));
            }
            let columns = DFSchema::try_from(self.definition.schema().clone())?;
            let expr = Session::create_physical_expr(self.context.state.as_ref(), planned, &columns)?;
            Ok(Derived { field: self.definition.schema().field(column).clone(), expr })
        };
        let compiled: Result<Derived> = compile();
        Some(compiled.context(|| describe(key, field, &text)))
    }

    /// The definition with each expression that a statement has just typed in the form that the log keeps.
    /// `before` has those that were there already.
    pub fn stored(&self, before: Option<&Definition>) -> Result<Definition> {
        let definition = self.definition;
        let mut fields = definition.fields.clone();
        for (column, field) in fields.iter_mut().enumerate() {
            let Some((key, typed)) = expression_of(field) else { continue };
            let is_kept = |old: &StructField| {
                old.data_type == field.data_type && expression_of(old) == expression_of(field)
            };
            if !before.is_some_and(|before| before.fields.iter().any(is_kept)) {
                let text = self.column_text(column, &typed).context(|| describe(key, field, &typed))?;
                set_metadata(field, key, &text);
            }
        }

        let mut properties = definition.properties().clone();
        for (key, typed) in definition.properties() {
            let Some(name) = key.strip_prefix(Definition::CONSTRAINT_PREFIX) else { continue };
            if before.is_some_and(|before| before.property(key) == Some(typed)) {
                continue;
            }
            properties.remove(&Definition::own_constraint_key(name));
            match self.constraint_text(typed).context(|| format!("the constraint {name} ({typed})"))? {
                Sharing::As(text) => properties.insert(key.clone(), text),
                Sharing::StoppedBy(part) => {
                    self.context.job.warn(format!(
                        "only lakesh enforces the constraint {name}: Spark could not be trusted with {part}"
                    ));
                    properties.remove(key);
                    properties.insert(Definition::own_constraint_key(name), typed.clone())
                }
            };
        }
        definition.altered(fields, definition.layout.clone(), properties)
    }

    fn constraint_text(&self, typed: &str) -> Result<Sharing> {
        let expr = parse_expr(typed)?;
        self.context_for(Dialect::Lakesh).predicate(expr.clone(), self.definition.schema())?;
        if let Some(part) = self.first_unshared(&expr, Dialect::Lakesh) {
            return Ok(Sharing::StoppedBy(part.to_string()));
        }
        // delta-rs evaluates constraints too, and has no escapes.
        let text = spark::text_of(expr, typed, &|part| self.type_of(part, Dialect::Lakesh));
        Ok(match text.contains('\\') {
            true => Sharing::StoppedBy("its text with a quote or a backslash".into()),
            false => Sharing::As(text),
        })
    }

    fn column_text(&self, column: usize, typed: &str) -> Result<String> {
        let Self { definition, .. } = self;
        let wanted = definition.schema().field(column).data_type();
        let mut expr = parse_expr(typed)?;
        let planned = self.plan(expr.clone(), Dialect::Lakesh)?;
        let mut sources =
            columns_of(&planned, definition.schema())?.into_iter().map(|at| &definition.fields[at]);
        if is_variant(wanted) {
            bail!("Delta allows no such expression for a VARIANT");
        } else if is_generated(&definition.fields[column]) {
            if let Some(source) = sources.find(|source| is_generated_or_identity(source)) {
                bail!("it cannot use {}, which is generated too", source.name);
            }
            if planned.is_volatile() || spark::reads_clock(&expr) {
                bail!("it must give the same value for a row each time; make it a DEFAULT");
            }
            // Spark wants the expression to have the column's type.
            let is_typed = |found: DataType| found == *wanted || (found.is_string() && wanted.is_string());
            if let Some(spelt) = spark::spark_type(wanted)
                && !self.type_of(&expr, Dialect::Lakesh).is_some_and(is_typed)
            {
                expr = build::cast(expr, spelt);
            }
        } else if let Some(source) = sources.next() {
            bail!("it cannot use the column {}; write GENERATED ALWAYS AS (…) for that", source.name);
        } else if let Some(value) = planned.as_literal() {
            Converter::SQL.exactly(&value.to_array()?, wanted, &definition.fields[column].name)?;
        }
        if let Some(part) = self.first_unshared(&expr, Dialect::Lakesh) {
            bail!(
                "other Delta writers must compute it too, and Spark lacks {part}, or means something else by it. \
                 Write it otherwise{}",
                spark::advice_for(&part)
            );
        }
        Ok(spark::text_of(expr, typed, &|part| self.type_of(part, Dialect::Lakesh)))
    }

    fn context_for(&self, dialect: Dialect) -> Context {
        let mut context = self.context.for_stored();
        context.conventions.divides_whole_numbers = dialect == Dialect::Lakesh;
        context
    }

    fn parse(&self, text: &str, dialect: Dialect) -> Result<Expr> {
        let was_column = |name: &str| self.base.is_some_and(|base| base.definition.has_column(name));
        spark::parse_stored(text, dialect, |name| self.definition.has_column(name) || was_column(name))
    }

    fn meaning(&self, text: &str, dialect: Dialect) -> Result<Expr> {
        let expr = self.parse(text, dialect)?;
        Ok(if dialect == Dialect::Spark { spark::in_own_terms(expr) } else { expr })
    }

    fn plan(&self, expr: Expr, dialect: Dialect) -> Result<datafusion::logical_expr::Expr> {
        self.context_for(dialect).planner().row_expr(expr, self.definition.schema())
    }

    fn type_of(&self, expr: &Expr, dialect: Dialect) -> Option<DataType> {
        let columns = DFSchema::try_from(self.definition.schema().clone()).ok()?;
        self.plan(expr.clone(), dialect).ok()?.get_type(&columns).ok()
    }

    fn first_unshared(&self, expr: &Expr, dialect: Dialect) -> Option<Expr> {
        spark::first_unshared(expr, dialect, &|part| self.type_of(part, dialect))
    }
}

/// The key and the text of a column's generating expression, or else of its default.
pub fn expression_of(field: &StructField) -> Option<(&'static str, String)> {
    [GENERATION, DEFAULT].into_iter().find_map(|key| Some((key, metadata_text(field, key)?)))
}

/// A generated column whose expression reads the column `source`.
pub fn generated_from<'a>(table: &'a Definition, source: &str) -> Option<&'a StructField> {
    let reads_source = |text: String| spark::reads_column(&text, source);
    table.fields.iter().find(|field| metadata_text(field, GENERATION).is_some_and(reads_source))
}

fn not_as_in_spark(part: &Expr) -> Error {
    invalid!(
        "lakesh may not compute {part} as Spark does; write these rows with the tool that made the table"
    )
}

fn describe(key: &str, field: &StructField, text: &str) -> String {
    let role = if key == DEFAULT { "default" } else { "expression" };
    format!("the {role} of the column {} ({text})", field.name)
}
