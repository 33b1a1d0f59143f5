//! `unnest(array)`, which makes a row of each element: in the select list, and in `FROM`.

use arrow::datatypes::DataType;
use datafusion::common::{NullHandling, ScalarValue, UnnestOptions};
use datafusion::logical_expr::Operator;
use sqlparser::ast;

use super::call::Call;
use super::from::last_name;
use super::scope::{Clause, Namespace, Scope, Selected};
use super::stage::Stage;
use super::{Binder, Output, Relation};
use crate::error::{Result, invalid};
use crate::sql::functions::catalog;
use crate::sql::plan::{Col, has_column, operators};
use crate::sql::typing::{self, Typed};
use crate::table::schema::sql_type;
use crate::variant::is_plain_struct;

/// What an item of the select list gives that takes a value apart.
pub enum Spread {
    /// With its name, if it has one of its own.
    One(Typed, Option<String>),
    Columns(Vec<Selected>),
}

/// A column that numbers the rows of a function in `FROM`: its name, and its first value.
pub type Numbering<'q> = Option<(&'q str, i64)>;

pub fn ordinality(is_wanted: bool) -> Numbering<'static> {
    is_wanted.then_some(("ordinality", 1))
}

impl Binder<'_> {
    /// `None` unless `expr` is a call of `unnest` or of a generator such as `explode`.
    pub(super) fn spread(&mut self, expr: &ast::Expr) -> Result<Option<Spread>> {
        let ast::Expr::Function(function) = expr else { return Ok(None) };
        let name = last_name(&function.name).to_lowercase();
        if catalog::is_generator(&name) {
            return Ok(Some(match <[_; 1]>::try_from(self.generate(function)?) {
                Ok([only]) => Spread::One(only.value, Some(only.name)),
                Err(columns) => Spread::Columns(columns),
            }));
        }
        if name != "unnest" {
            return Ok(None);
        }
        let call = Call::of(function)?;
        call.check_is_scalar()?;
        let parameters = vec!["list".into(), "recursive".into()];
        let (mut value, is_recursive) = match self.exprs(call.arguments(Some(&parameters))?)?.as_slice() {
            [value] => (value.clone(), false),
            [value, flag] if let Some(ScalarValue::Boolean(Some(flag))) = flag.constant() => {
                (value.clone(), flag)
            }
            _ => return Err(invalid!("call it as unnest(list [, recursive := true])")),
        };
        let was_struct = matches!(value.data_type, DataType::Struct(_));
        if !was_struct {
            value = self.elements_of(value)?;
        }
        while is_recursive && value.data_type.is_list() {
            value = self.elements_of(value)?;
        }
        Ok(Some(match value.data_type {
            _ if is_recursive && is_plain_struct(&value.data_type) => Spread::Columns(self.leaves_of(value)?),
            DataType::Struct(_) if was_struct => Spread::Columns(self.fields_of(value)?),
            _ => Spread::One(value, None),
        }))
    }

    /// The fields of a struct, with those of each inner struct in its place.
    fn leaves_of(&mut self, value: Typed) -> Result<Vec<Selected>> {
        let mut leaves = Vec::new();
        for field in self.fields_of(value)? {
            match is_plain_struct(&field.value.data_type) {
                true => leaves.extend(self.leaves_of(field.value)?),
                false => leaves.push(field),
            }
        }
        Ok(leaves)
    }

    /// The column that is to hold the elements of `array`.
    pub(super) fn elements_of(&mut self, array: Typed) -> Result<Typed> {
        let element = match &array.data_type {
            DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
                element.data_type().clone()
            }
            DataType::Null => {
                return self.elements_of(Typed::null(&DataType::new_list(DataType::Null, true))?);
            }
            other => return Err(invalid!("unnest takes an array, and this is {}", sql_type(other))),
        };
        if let Some((_, known)) = self.scope().unnests.iter().find(|(known, _)| *known == array.expr) {
            return Ok(Typed::from(known));
        }
        let column = self.names.fresh("unnest", &element);
        self.scope().unnests.push((array.expr, column.clone()));
        Ok(Typed::from(&column))
    }

    /// Takes apart the scope's arrays: all that are left, or only as many as give the `wanted` columns.
    /// Arrays that do not depend on each other go side by side, and the shorter are filled with NULL.
    pub(super) fn unnest(&mut self, stage: &mut Stage, wanted: Option<Vec<Col>>) -> Result<()> {
        let mut waiting = self.scope().unnests.clone();
        if let Some(mut wanted) = wanted {
            // An array is noted after those that it is made from.
            for (array, column) in waiting.iter().rev() {
                if wanted.contains(column) {
                    wanted.extend(self.inputs_of(array));
                }
            }
            waiting.retain(|(_, column)| wanted.contains(column));
        }
        let keeps_empty = self.scope().keeps_empty_arrays;
        let nulls = if keeps_empty { NullHandling::PreserveAndExpandEmpty } else { NullHandling::Drop };
        while !waiting.is_empty() {
            let pending: Vec<Col> = waiting.iter().map(|(_, column)| column.clone()).collect();
            let (ready, later): (Vec<_>, Vec<_>) = waiting
                .into_iter()
                .partition(|(array, _)| !self.inputs_of(array).iter().any(|column| pending.contains(column)));
            let ready = self.place_all(stage, ready)?;
            stage.then(|plan| {
                operators::unnest(plan, ready, UnnestOptions::new().with_null_handling(nulls))
            })?;
            waiting = later;
        }
        self.scope().unnests.retain(|(_, column)| !has_column(&stage.plan, column));
        Ok(())
    }

    /// `FROM UNNEST(array, …)`.
    pub(super) fn unnest_table(
        &mut self,
        operands: &[ast::Expr],
        numbering: Numbering<'_>,
    ) -> Result<Relation> {
        self.rows_of(numbering, |binder| {
            let mut columns = Vec::new();
            for (number, operand) in (1..).zip(operands) {
                let value = binder.expr(operand)?;
                if matches!(value.data_type, DataType::Struct(_)) {
                    columns
                        .extend(binder.fields_of(value)?.into_iter().map(|field| (field.name, field.value)));
                } else {
                    let name = if number == 1 { "unnest".to_owned() } else { format!("unnest{number}") };
                    columns.push((name, binder.elements_of(value).map_err(|error| error.about("unnest"))?));
                }
            }
            Ok(columns)
        })
    }

    /// Numbers the rows that the scope's arrays make.
    fn element_numbers(&mut self, first: i64) -> Result<Typed> {
        let mut lengths = vec![Typed::literal(0_i64)];
        for (array, _) in self.scope().unnests.clone() {
            if array.is_volatile() {
                return Err(invalid!(
                    "the rows of a volatile array cannot be numbered; make it in a subquery"
                ));
            }
            let data_type = typing::type_of(&array)?;
            lengths.push(self.call_named("array_length", vec![Typed::new(array, data_type)])?);
        }
        let end =
            typing::arithmetic(self.call_named("greatest", lengths)?, Operator::Plus, Typed::literal(first))?;
        let numbers = self.call_named("range", vec![Typed::literal(first), end])?;
        self.elements_of(numbers)
    }

    /// The rows of some named values that need no table, though they may take arrays apart.
    pub(super) fn rows_of(
        &mut self,
        numbering: Numbering<'_>,
        bind: impl FnOnce(&mut Self) -> Result<Vec<(String, Typed)>>,
    ) -> Result<Relation> {
        self.within(Scope::new(Namespace::default(), Clause::Generator), |binder| {
            let mut values = bind(binder)?;
            if let Some((name, first)) = numbering {
                values.push((name.to_owned(), binder.element_numbers(first)?));
            }
            let mut stage = Stage::new(operators::one_row());
            binder.unnest(&mut stage, None)?;
            let mut outputs = Vec::new();
            let mut results = Vec::new();
            for (name, value) in values {
                let value = typing::in_own_types(value)?;
                let column = binder.names.fresh(&name, &value.data_type);
                results.push((binder.place(&mut stage, value.expr)?, column.clone()));
                outputs.push(Output::new(name, column));
            }
            Ok(Relation::unordered(operators::project(stage.plan, results)?, outputs))
        })
    }
}
