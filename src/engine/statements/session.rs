//! `SET VARIABLE`, `PREPARE`, `EXECUTE` and `ASSERT`.

use arrow::array::{Array, AsArray};
use sqlparser::ast::Expr;

use crate::engine::output::Output;
use crate::engine::session::Context;
use crate::error::{Result, bail, excerpt};
use crate::sql::{self, Parameter, Statement, Variables};
use crate::table::schema::sql_type;

async fn value_of(context: &Context, expr: Expr) -> Result<Parameter> {
    Parameter::of(&context.constant(expr).await?, 0)
}

pub async fn set_variable(context: &Context, name: &str, value: Option<Expr>) -> Result<Output> {
    let value = match value {
        Some(expr) => Some(value_of(context, expr).await?),
        None => None,
    };
    context.engine.set_variable(name, value);
    Ok(Output::Nothing)
}

pub fn prepare(context: &Context, name: &str, text: Option<String>) -> Result<Output> {
    let key = name.to_lowercase();
    context.engine.define(|definitions| match text {
        Some(text) => _ = definitions.prepared.insert(key, text),
        None => _ = definitions.prepared.remove(&key),
    });
    Ok(Output::Nothing)
}

/// The statement that an `EXECUTE` stands for.
pub async fn prepared(context: &Context, name: &str, args: Vec<(String, Expr)>) -> Result<Statement> {
    let definitions = context.engine.definitions();
    let text = definitions.prepared(name)?;
    let mut values = Variables::new();
    for (parameter, expr) in args {
        values.insert(parameter, value_of(context, expr).await?);
    }
    sql::parse_prepared(text, &values, &definitions.variables)
}

pub async fn assert(context: &Context, condition: Expr, text: &str, message: Option<Expr>) -> Result<Output> {
    let value = context.constant(condition).await?;
    let outcome = match value.as_boolean_opt() {
        _ if value.logical_null_count() > 0 => "NULL",
        Some(truth) if truth.value(0) => return Ok(Output::Nothing),
        Some(_) => "false",
        None => bail!(
            "ASSERT needs true or false, and this is {}; compare it with something",
            sql_type(value.data_type())
        ),
    };
    match message {
        Some(message) => bail!("assertion failed: {}", context.text(message).await?),
        None => bail!("assertion failed: {} is {outcome}", excerpt(text)),
    }
}
