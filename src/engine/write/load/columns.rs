//! Works out how a load's input fields become a table's columns.
//!
//! A *stage* is the row as expressions see it: input fields first, then each derived column. A
//! field that only feeds expressions is there twice, in its inferred type and as text, so that both
//! `tmp * 100` and `substr(tmp, 1, 4)` do what they seem to.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::DFSchema;
use sqlparser::ast::{
    self, BinaryOperator, CastKind, ExactNumberInfo, Expr, FunctionArg, FunctionArgExpr, FunctionArguments,
    visit_expressions_mut,
};

use super::options::LoadOptions;
use crate::engine::session::Context;
use crate::engine::write::expressions::Derived;
use crate::engine::write::rows::names_in;
use crate::error::{Context as _, Result};
use crate::ingest::is_file_column;
use crate::sql::build;
use crate::table::schema::{find_field, same_name};

/// Goes before a field's name to name its text.
const TEXT_MARK: char = '\u{1}';

/// The functions whose arguments are text.
const TEXT_FUNCTIONS: &[&str] = &[
    "concat",
    "concat_ws",
    "upper",
    "lower",
    "length",
    "replace",
    "left",
    "right",
    "lpad",
    "rpad",
    "split_part",
    "time_parse",
    "md5",
    "regexp_replace",
];

pub struct Stage {
    /// The input fields to read, each under its own name and in the type wanted.
    pub inputs: Vec<Field>,
    /// How many of them are columns of the table. They come first.
    pub direct: usize,
    /// Each runs on the stage's columns before it.
    pub derived: Vec<Derived>,
    pub schema: SchemaRef,
}

impl Stage {
    /// `given` are the input's fields. `table` has the columns whose types are known; a field that
    /// it lacks is stored too if `stores_new` is set.
    pub fn plan(
        context: &Context,
        given: &Fields,
        table: &Fields,
        stores_new: bool,
        options: &LoadOptions,
    ) -> Result<Self> {
        let is_derived = |name: &str| options.derived.iter().any(|(derived, _)| same_name(derived, name));
        let mut direct = Vec::new();
        let mut scratch = Vec::new();
        for field in given {
            match find_field(table, field.name()) {
                Some(at) if !is_derived(field.name()) => direct.push(table[at].as_ref().clone()),
                None if stores_new && !is_derived(field.name()) && !is_file_column(field) => {
                    direct.push(field.as_ref().clone())
                }
                _ => scratch.push(field.as_ref().clone()),
            }
        }
        let mentioned: Vec<String> = options.exprs().flat_map(names_in).collect();
        scratch.retain(|field| mentioned.iter().any(|name| same_name(name, field.name())));
        let as_text = scratch
            .iter()
            .filter(|field| !field.data_type().is_nested())
            .map(|field| field.clone().with_data_type(DataType::Utf8View))
            .collect::<Vec<_>>();

        let mut fields = [
            direct.clone(),
            scratch.clone(),
            as_text
                .iter()
                .map(|field| field.clone().with_name(format!("{TEXT_MARK}{}", field.name())))
                .collect(),
        ]
        .concat();
        let mut stage = Self {
            direct: direct.len(),
            inputs: [direct, scratch, as_text].concat(),
            derived: Vec::new(),
            schema: Arc::new(Schema::new(fields.clone())),
        };
        for (name, expr) in &options.derived {
            let known = find_field(table, name).map(|at| table[at].as_ref().clone());
            let wants_text = known.as_ref().is_some_and(|field| field.data_type().is_string());
            let compile = || {
                let planned = context
                    .planner()
                    .row_expr(stage.with_field_types(expr.clone(), wants_text), &stage.schema)?;
                Ok::<_, crate::Error>(Session::create_physical_expr(
                    context.state.as_ref(),
                    planned,
                    &DFSchema::try_from(stage.schema.clone())?,
                )?)
            };
            let expr = compile().context(|| format!("the option columns, in {name} = {expr}"))?;
            let field = known.map_or_else(
                || expr.data_type(&stage.schema).map(|data_type| Field::new(name, data_type, true)),
                Ok,
            )?;
            // From here on the name means the derived column.
            for (at, shadowed) in fields
                .iter_mut()
                .enumerate()
                .filter(|(_, earlier)| same_name(earlier.name().trim_start_matches(TEXT_MARK), name))
            {
                shadowed.set_name(format!("{TEXT_MARK}{TEXT_MARK}{at}"));
            }
            fields.push(field.clone());
            stage.schema = Arc::new(Schema::new(fields.clone()));
            stage.derived.push(Derived { field, expr });
        }
        Ok(stage)
    }

    /// The columns that the load fills: the direct ones, and those derived.
    pub fn outputs(&self) -> impl Iterator<Item = &Field> {
        self.inputs[..self.direct].iter().chain(self.derived.iter().map(|derived| &derived.field))
    }

    /// Picks the text of a field where text is wanted, and reads text as a number in arithmetic,
    /// where what is no number gives NULL, as in Doris.
    fn with_field_types(&self, mut expr: Expr, wants_text: bool) -> Expr {
        let fields = self.schema.fields();
        let as_text = |expr: &mut Expr| {
            if let Expr::Identifier(name) = expr
                && let Some(at) = find_field(fields, &format!("{TEXT_MARK}{}", name.value))
            {
                *name = build::ident(fields[at].name());
            }
        };
        let as_number = |expr: &mut Expr| {
            if matches!(expr, Expr::Identifier(name) if find_field(fields, &name.value).is_some_and(|at| fields[at].data_type().is_string()))
            {
                let data_type = ast::DataType::Double(ExactNumberInfo::None);
                *expr = Expr::Cast {
                    kind: CastKind::TryCast,
                    expr: Box::new(build::take(expr)),
                    data_type,
                    array: false,
                    format: None,
                };
            }
        };
        let _ = visit_expressions_mut(&mut expr, |expr| {
            use BinaryOperator::{Divide, Minus, Modulo, Multiply, Plus, StringConcat};
            match expr {
                Expr::BinaryOp { left, op: Plus | Minus | Multiply | Divide | Modulo, right } => {
                    [left, right].into_iter().for_each(|side| as_number(side))
                }
                Expr::BinaryOp { left, op: StringConcat, right } => {
                    [left, right].into_iter().for_each(|side| as_text(side))
                }
                Expr::Substring { expr, .. } | Expr::Trim { expr, .. } | Expr::Like { expr, .. } => {
                    as_text(expr)
                }
                Expr::Function(call)
                    if TEXT_FUNCTIONS.contains(&call.name.to_string().to_lowercase().as_str()) =>
                {
                    let takes_all = call.name.to_string().to_lowercase().starts_with("concat");
                    if let FunctionArguments::List(list) = &mut call.args {
                        for arg in list.args.iter_mut().take(if takes_all { usize::MAX } else { 1 }) {
                            if let FunctionArg::Unnamed(FunctionArgExpr::Expr(arg)) = arg {
                                as_text(arg);
                            }
                        }
                    }
                }
                _ => {}
            }
            ControlFlow::<()>::Continue(())
        });
        if wants_text {
            as_text(&mut expr);
        }
        expr
    }
}
