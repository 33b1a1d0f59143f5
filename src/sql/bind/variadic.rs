//! The functions whose result has as many columns, fields or branches as the call has arguments.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use super::Binder;
use super::environment::Closure;
use super::scope::Selected;
use crate::error::{Result, bail};
use crate::sql::typing::{self, Typed};

/// Of an array that becomes part of the plan.
const MAX_ELEMENTS: usize = 256;

impl Binder<'_> {
    /// Deals `values` into `count` rows, a row at a time. The last row is filled with NULL.
    pub(super) fn stack(&mut self, count: &Typed, values: &[Typed]) -> Result<Typed> {
        let rows = match count.constant() {
            Some(ScalarValue::Int64(Some(rows @ 1..))) if rows as usize <= values.len() => rows as usize,
            _ => bail!("stack takes first a constant number of rows, from 1 to {}", values.len()),
        };
        let width = values.len().div_ceil(rows);
        let mut columns = Vec::new();
        for column in 0..width {
            let cell = |row: usize| values.get(row * width + column).cloned();
            let cells = (0..rows).map(|row| cell(row).unwrap_or_else(|| Typed::literal(ScalarValue::Null)));
            let array = self.call_on("make_array", cells.collect())?;
            columns
                .push(Selected { name: format!("col{column}"), value: self.call_on("unnest", vec![array])? });
        }
        self.struct_of(columns)
    }

    pub(super) fn json_tuple(&mut self, json: &Typed, keys: &[Typed]) -> Result<Typed> {
        let object = self.call_on("try_parse_json", vec![json.clone()])?;
        let object = self.once(object);
        let mut columns = Vec::new();
        for (position, key) in keys.iter().enumerate() {
            let value = self.call_on("json_extract_string", vec![object.clone(), key.clone()])?;
            columns.push(Selected { name: format!("c{position}"), value });
        }
        self.struct_of(columns)
    }

    /// The result that is paired with `sought`, where NULL finds NULL. A last value with no pair is the default.
    pub(super) fn search(&mut self, sought: &Typed, pairs: &[Typed]) -> Result<Typed> {
        let sought = self.once(sought.clone());
        let (pairs, default) = pairs.as_chunks::<2>();
        let mut branches = Vec::new();
        for [key, result] in pairs {
            let is_found = typing::compare(sought.clone(), Operator::IsNotDistinctFrom, key.clone())?;
            branches.push((is_found, result.clone()));
        }
        typing::case(branches, default.first().cloned())
    }

    /// A struct that has each of a constant array of `names`, with the element of `values` at that position.
    pub(super) fn each_named(&mut self, names: &Typed, values: &Typed) -> Result<Typed> {
        let values = self.once(values.clone());
        let mut fields = Vec::new();
        for (position, name) in (1_i64..).zip(constant_elements(names)?) {
            let value = self.call_on("array_element", vec![values.clone(), Typed::literal(position)])?;
            fields.push(Selected { name: name.to_string(), value });
        }
        self.struct_of(fields)
    }

    /// As `list_transform` of a constant array, where the lambda needs each element as a constant.
    pub(super) fn unrolled(&mut self, array: &Typed, lambda: &Closure) -> Result<Typed> {
        let mut results = Vec::new();
        for element in constant_elements(array)? {
            results.push(self.apply_closure(lambda, vec![Typed::literal(element)])?);
        }
        self.call_on("make_array", results)
    }
}

fn constant_elements(array: &Typed) -> Result<Vec<ScalarValue>> {
    let Some(ScalarValue::List(array)) = array.constant() else {
        bail!("the array must be a constant, such as ['a', 'b']")
    };
    let elements = array.value(0);
    if elements.len() > MAX_ELEMENTS {
        bail!("the array has more than the limit of {MAX_ELEMENTS} elements");
    }
    (0..elements.len()).map(|at| Ok(ScalarValue::try_from_array(&elements, at)?)).collect()
}
