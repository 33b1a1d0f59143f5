//! `read_csv` and its kin: the table functions that read files in place.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
use datafusion::catalog::TableProvider;
use serde_json::Value as Json;
use sqlparser::ast::{Expr, Value};

use crate::engine::session::Context;
use crate::error::{Context as _, Result, bail, invalid};
use crate::ingest::{self, OptionValue, QueryOptions};
use crate::render::Values;
use crate::sql::{self, build};

/// The format that a table function reads, if it reads files.
pub fn format_read_by(function: &str) -> Option<&'static str> {
    Some(match function {
        "read_csv" | "read_csv_auto" => "csv",
        "read_json" | "read_json_auto" => "json",
        "read_ndjson" | "read_ndjson_auto" => "newline_delimited",
        "read_parquet" | "parquet_scan" => "parquet",
        "read_arrow" => "arrow",
        "read_xlsx" => "xlsx",
        _ => return None,
    })
}

impl Context {
    pub(super) async fn open_files(
        &self,
        function: &str,
        format: &str,
        args: Vec<Expr>,
        options: Vec<(String, Expr)>,
        names_file: bool,
    ) -> Result<Arc<dyn TableProvider>> {
        let usage =
            || invalid!("call it as {function}('path', option = value, …), or with a list: ['a', 'b']");
        let [paths] = <[Expr; 1]>::try_from(args).map_err(|_| usage())?;
        let patterns = match self.argument(paths).await? {
            Json::Array(paths) => texts_of(paths).context(|| format!("the files of {function}"))?,
            Json::String(path) => vec![path],
            _ => return Err(usage()),
        };
        let mut values = Vec::new();
        for (name, expr) in options {
            let value = self.option_value(&name, expr).await.context(|| format!("the option {name}"))?;
            values.push((name, value));
        }
        let mut options = QueryOptions::new(format, values)?;
        options.read.names_file = names_file;
        ingest::open_in_place(&patterns, options, &self.catalog().host(), &self.job).await
    }

    /// The value of an argument: its text, or a list or a struct.
    async fn argument(&self, expr: Expr) -> Result<Json> {
        if matches!(expr, Expr::Value(_)) {
            return self.text(expr).await.map(Json::String);
        }
        let typed = expr.to_string();
        let array = self.constant(expr).await?;
        let values = Values::new(&array)?;
        if values.is_null(0) {
            bail!("{typed} is NULL, and a value is needed here");
        }
        let mut text = String::new();
        values.write_text(0, &mut text)?;
        Ok(if array.data_type().is_nested() { serde_json::from_str(&text)? } else { Json::String(text) })
    }

    async fn option_value(&self, option: &str, expr: Expr) -> Result<OptionValue> {
        let names_types = QueryOptions::TYPED.contains(&option);
        Ok(match self.argument(expr).await? {
            Json::Array(items) if names_types && option != "columns" => {
                let mut types = Vec::new();
                for name in texts_of(items)? {
                    types.push(self.type_named(&name).await?);
                }
                OptionValue::Types(types)
            }
            Json::Array(items) => OptionValue::List(texts_of(items)?),
            Json::Object(entries) if names_types => {
                let mut fields = Vec::new();
                for (column, name) in entries {
                    let data_type = self.type_named(&text_of(name)?).await;
                    fields.push(Field::new(
                        &column,
                        data_type.context(|| format!("the column {column}"))?,
                        true,
                    ));
                }
                OptionValue::Fields(fields.into())
            }
            Json::Object(_) => bail!("it does not take a struct"),
            other => OptionValue::Text(text_of(other)?),
        })
    }

    /// The type that `CAST` gives for this name.
    async fn type_named(&self, name: &str) -> Result<DataType> {
        let declared = sql::parse_type(name).map_err(|_| invalid!("'{name}' is not a type"))?;
        let null = self.constant(build::cast(Expr::value(Value::Null), declared)).await?;
        Ok(null.data_type().clone())
    }
}

fn texts_of(items: Vec<Json>) -> Result<Vec<String>> {
    if items.is_empty() {
        bail!("the list is empty");
    }
    items.into_iter().map(text_of).collect()
}

fn text_of(item: Json) -> Result<String> {
    match item {
        Json::String(text) => Ok(text),
        other => bail!("{other} is not text in single quotes"),
    }
}
