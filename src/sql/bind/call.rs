//! Calls: finds the function, and checks the clauses that stand in and after its brackets.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::logical_expr::ScalarUDF;
use sqlparser::ast::{
    self, DuplicateTreatment, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArgumentList, FunctionArguments, Ident, NullTreatment, OrderByExpr, WindowType,
};

use super::scope::Clause;
use super::{Binder, refuse_present};
use crate::error::{Error, Result, bail, did_you_mean, invalid};
use crate::sql::functions::function_names;
use crate::sql::typing::{self, Typed};
use crate::sql::{build, typing::is_span};
use crate::time::timestamp_type;

/// A call, with its clauses sorted out.
pub struct Call<'q> {
    /// In lower case.
    pub name: String,
    pub args: &'q [FunctionArg],
    pub is_distinct: bool,
    pub order_by: &'q [OrderByExpr],
    pub within_group: &'q [OrderByExpr],
    pub filter: Option<&'q ast::Expr>,
    pub nulls: Option<NullTreatment>,
    pub over: Option<&'q WindowType>,
}

impl<'q> Call<'q> {
    fn of(function: &'q Function) -> Result<Self> {
        let Function {
            name,
            uses_odbc_syntax: _,
            parameters,
            args,
            filter,
            null_treatment,
            over,
            within_group,
        } = function;
        let name = name.0.iter().filter_map(|part| part.as_ident()).map(|part| part.value.to_lowercase());
        let mut call = Self {
            name: name.collect::<Vec<_>>().join("."),
            args: &[],
            is_distinct: false,
            order_by: &[],
            within_group,
            filter: filter.as_deref(),
            nulls: *null_treatment,
            over: over.as_ref(),
        };
        if *parameters != FunctionArguments::None {
            bail!("{} takes one list of arguments", call.name);
        }
        let FunctionArguments::List(FunctionArgumentList { duplicate_treatment, args, clauses }) = args
        else {
            return Ok(call);
        };
        call.args = args;
        call.is_distinct = *duplicate_treatment == Some(DuplicateTreatment::Distinct);
        for clause in clauses {
            match clause {
                FunctionArgumentClause::OrderBy(keys) if call.order_by.is_empty() => call.order_by = keys,
                FunctionArgumentClause::IgnoreOrRespectNulls(nulls) if call.nulls.is_none() => {
                    call.nulls = Some(*nulls)
                }
                other => bail!("{} cannot have {other}; leave it out", call.name),
            }
        }
        Ok(call)
    }

    /// Refuses the clauses that only an aggregate can have.
    pub fn check_is_plain(&self) -> Result<()> {
        let advice = format!("{} is not an aggregate", self.name);
        refuse_present(&[
            (self.is_distinct, "DISTINCT here", &advice),
            (!self.order_by.is_empty(), "ORDER BY here", &advice),
            (!self.within_group.is_empty(), "WITHIN GROUP here", &advice),
            (self.filter.is_some(), "FILTER here", &advice),
        ])
    }

    /// The arguments, each with its name if it has one.
    fn named_args(&self) -> Result<Vec<(Option<&'q Ident>, &'q ast::Expr)>> {
        let split = |arg: &'q FunctionArg| match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok((None, value)),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), operator: _ } => {
                Ok((Some(name), value))
            }
            other => Err(invalid!("{} cannot take {other}; name a column", self.name)),
        };
        self.args.iter().map(split).collect()
    }

    /// The arguments, in the order of the function's `parameters`.
    pub fn arguments(&self, parameters: Option<&Vec<String>>) -> Result<Vec<&'q ast::Expr>> {
        let mut placed = Vec::new();
        for (position, (name, value)) in self.named_args()?.into_iter().enumerate() {
            let Some(name) = name else {
                placed.push((position, value));
                continue;
            };
            match parameters.into_iter().flatten().position(|known| known.eq_ignore_ascii_case(&name.value)) {
                Some(position) => placed.push((position, value)),
                None => {
                    return Err(
                        invalid!("{} has no parameter called {}", self.name, name.value).at(name.span)
                    );
                }
            }
        }
        placed.sort_by_key(|(position, _)| *position);
        if placed.iter().enumerate().any(|(expected, (position, _))| expected != *position) {
            bail!("an argument of {} is missing or given twice", self.name);
        }
        Ok(placed.into_iter().map(|(_, value)| value).collect())
    }
}

impl Binder<'_> {
    pub(super) fn call(&mut self, function: &Function) -> Result<Typed> {
        if let Some(name) = self.as_column(function) {
            return Ok(self.path(std::slice::from_ref(name))?.value);
        }
        let call = Call::of(function)?;
        let name = call.name.as_str();
        if let FunctionArguments::Subquery(query) = &function.args {
            let whole = ast::Expr::Function(function.clone());
            return self.remembered(&whole, |binder| binder.array_of(query));
        }
        if name == build::VALUE_OF_ROW {
            return self.value_of_row(&call.arguments(None)?);
        }
        if name == build::WITHOUT_TABLE {
            return self.without_table(&call.arguments(None)?);
        }
        if self.state.window_functions().contains_key(name) && call.over.is_some() {
            return self.window_call(&call);
        }
        if self.state.aggregate_functions().contains_key(name) {
            return self.aggregate_call(&call);
        }
        let scalar = self.scalar_named(name);
        if scalar.is_none() && !SPECIAL.contains(&name) {
            return Err(self.unknown_function(name));
        }
        call.check_is_plain()?;
        let advice = format!("{name} is not a window function");
        refuse_present(&[
            (call.over.is_some(), "OVER here", &advice),
            (call.nulls.is_some(), "NULLS here", &advice),
        ])?;
        let parameters = scalar.as_ref().and_then(|function| function.signature().parameter_names.as_ref());
        let args = self.exprs(call.arguments(parameters)?)?;
        self.scalar_call(name, args)
    }

    /// The name, if what the parser took for a call without brackets is a column, such as `user`.
    pub(super) fn as_column<'q>(&self, function: &'q Function) -> Option<&'q Ident> {
        let name = function.name.0.first()?.as_ident()?;
        let is_function = self.scalar_named(&name.value.to_lowercase()).is_some();
        (function.args == FunctionArguments::None && !is_function).then_some(name)
    }

    fn scalar_call(&mut self, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
        let is_array = |arg: &Typed| matches!(arg.data_type, DataType::List(_));
        match (name, args.as_slice()) {
            ("unnest" | "unnest_outer", [_]) => {
                let clause = self.scope().clause;
                if !matches!(clause, Clause::Select | Clause::GroupBy | Clause::OrderBy) {
                    bail!(
                        "unnest cannot stand in {}; write FROM t, UNNEST(t.array) AS u(element)",
                        clause.name()
                    );
                }
                self.scope().keeps_empty_arrays |= name == "unnest_outer";
                self.elements_of(args.remove(0))
            }
            ("year" | "month" | "day" | "hour" | "minute" | "second", [time]) => {
                let unit = Typed::literal(name);
                if is_span(&time.data_type)
                    || matches!(time.data_type, DataType::Time32(_) | DataType::Time64(_))
                {
                    return self.call_named("date_part", vec![unit, args.remove(0)]);
                }
                let time = typing::cast(args.remove(0), &timestamp_type())?;
                self.call_named("time_extract", vec![time, unit])
            }
            ("map", [keys, values]) if is_array(keys) && is_array(values) => self.call_named(name, args),
            ("map" | "make_map", _) => {
                let step = build::call("make_map", (0..args.len()).map(super::library::operand).collect());
                self.step_by_library(step, args, &format!("the function {name}"))
            }
            _ if SPECIAL.contains(&name) => bail!("{name} takes one argument"),
            // These use an argument twice.
            ("coalesce" | "nvl" | "ifnull", _) => {
                let args = args.into_iter().map(|arg| self.once(arg)).collect();
                self.call_named(name, args)
            }
            _ => self.call_named(name, args),
        }
    }

    pub(super) fn call_named(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let function = self.scalar_named(name).ok_or_else(|| self.unknown_function(name))?;
        typing::call(self.state, &function, name, args)
    }

    fn scalar_named(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        match name {
            "lookup" => self.inputs.lookup.clone(),
            _ => self.state.scalar_functions().get(name).cloned(),
        }
    }

    fn unknown_function(&self, name: &str) -> Error {
        if self.state.window_functions().contains_key(name) {
            return invalid!("{name} is a window function; put OVER (…) after it");
        }
        if name == "lookup" {
            return invalid!("a lookup cannot stand here, where only the values of one row are known");
        }
        invalid!("there is no function {name}{}", did_you_mean(name, function_names(self.state))).about(name)
    }
}

/// The functions that the binder itself knows.
const SPECIAL: &[&str] =
    &["unnest", "unnest_outer", "make_map", "year", "month", "day", "hour", "minute", "second"];
