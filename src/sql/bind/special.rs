//! The scalar functions that the binder itself knows, because they look at more than their arguments' values.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use sqlparser::ast;

use super::Binder;
use super::call::Call;
use super::environment::{Argument, values_of};
use super::expr::as_path;
use super::scope::{Clause, Selected};
use crate::error::{Result, bail, invalid};
use crate::sql::build;
use crate::sql::functions::kernels;
use crate::sql::functions::lambda::Operation;
use crate::sql::typing::{self, Typed};
use crate::table::schema::{position_of, sql_type};

pub const SPECIAL: &[&str] = &[
    "_comparable",
    "_each_named",
    "_search",
    "_unrolled",
    "columns",
    "current_timezone",
    "error",
    "getvariable",
    "json_tuple",
    "list_aggregate",
    "list_filter",
    "list_reduce",
    "list_transform",
    "make_map",
    "stack",
    "struct_concat",
    "struct_extract",
    "struct_insert",
    "struct_keys",
    "struct_pack",
    "try",
    "typeof",
    "unnest",
    "unnest_outer",
];

impl Binder<'_> {
    /// Those whose arguments cannot be bound as any others are.
    pub(super) fn special_form(&mut self, name: &str, call: &Call<'_>) -> Result<Option<Typed>> {
        Ok(Some(match (name, call.named_args()?.as_slice()) {
            ("try", [(None, value)]) => self.tried(value)?,
            ("struct_pack", fields @ [_, ..]) => {
                let fields = self.named_fields(fields)?;
                self.struct_of(fields)?
            }
            ("struct_insert", [(None, whole), added @ ..]) => {
                let whole = self.expr(whole)?;
                let fields = [self.struct_fields(whole)?, self.named_fields(added)?].concat();
                self.struct_of(fields)?
            }
            ("columns", _) => bail!("COLUMNS can stand only in the select list, WHERE, ORDER BY and UNPIVOT"),
            _ => return Ok(None),
        }))
    }

    /// A scalar function that is written in Rust.
    pub(super) fn scalar_call(&mut self, name: &str, args: Vec<Argument>) -> Result<Typed> {
        use Argument::{Lambda, Value};
        match (name, args.as_slice()) {
            ("list_transform", [Value(list), Lambda(lambda)]) => {
                self.each_element(Operation::Transform, list.clone(), lambda)
            }
            ("_unrolled", [Value(list), Lambda(lambda)]) => self.unrolled(list, lambda),
            ("list_filter", [Value(list), Lambda(lambda)]) => {
                self.each_element(Operation::Filter, list.clone(), lambda)
            }
            ("list_reduce", [Value(list), Lambda(lambda)]) => self.reduce(list.clone(), lambda, None),
            ("list_reduce", [Value(list), Lambda(lambda), Value(start)]) => {
                self.reduce(list.clone(), lambda, Some(start.clone()))
            }
            _ => self.call_on_values(name, values_of(args)?),
        }
    }

    fn call_on_values(&mut self, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
        let is_array = |arg: &Typed| matches!(arg.data_type, DataType::List(_));
        match (name, args.as_slice()) {
            ("unnest" | "unnest_outer", [_]) => {
                let clause = self.scope().clause;
                if !matches!(clause, Clause::Select | Clause::GroupBy | Clause::OrderBy | Clause::Generator) {
                    bail!(
                        "unnest cannot stand in {}; write FROM t, UNNEST(t.array) AS u(element)",
                        clause.name()
                    );
                }
                self.scope().keeps_empty_arrays |= name == "unnest_outer";
                self.elements_of(args.remove(0))
            }
            ("map", [keys, values]) if is_array(keys) && is_array(values) => self.call_named(name, args),
            ("map" | "make_map", _) => {
                let step = build::call("make_map", (0..args.len()).map(super::library::operand).collect());
                self.step_by_library(step, args, &format!("the function {name}"))
            }
            ("list_aggregate", [list, function, further @ ..]) => {
                self.aggregate_elements(list.clone(), function, further)
            }
            ("stack", [count, values @ ..]) if !values.is_empty() => self.stack(count, values),
            ("json_tuple", [json, keys @ ..]) if !keys.is_empty() => self.json_tuple(json, keys),
            ("_search", [sought, pairs @ ..]) => self.search(sought, pairs),
            ("_each_named", [names, values]) => self.each_named(names, values),
            ("struct_extract", [whole, field]) => self.struct_extract(whole.clone(), field),
            ("struct_concat", [_, ..]) => {
                let fields = args.into_iter().map(|whole| self.struct_fields(whole));
                let fields = fields.collect::<Result<Vec<_>>>()?.concat();
                self.struct_of(fields)
            }
            ("struct_keys", [whole]) => {
                let fields = self.struct_fields(whole.clone())?;
                self.call_named(
                    "make_array",
                    fields.iter().map(|it| Typed::literal(it.name.as_str())).collect(),
                )
            }
            ("typeof", [value]) => Ok(Typed::literal(sql_type(&value.data_type).as_str())),
            ("current_timezone", []) => {
                Ok(Typed::literal(self.inputs.conventions.zone.as_deref().unwrap_or("UTC")))
            }
            ("error", [_]) => {
                Ok(Typed::of_kernel(&kernels::RAISE, vec![typing::cast(args.remove(0), &DataType::Utf8)?]))
            }
            ("_comparable", [_]) => typing::comparable(args.remove(0)),
            // The parser has replaced each call that can have a value.
            ("getvariable", [_]) => {
                bail!(
                    "getvariable takes a name in single quotes, and what is stored in the lake cannot use it"
                )
            }
            _ if SPECIAL.contains(&name) => {
                Err(typing::mismatch(name, args.iter().map(|arg| &arg.data_type)))
            }
            // These use an argument twice.
            ("coalesce" | "nvl" | "ifnull", _) => {
                let args = args.into_iter().map(|arg| self.once(arg)).collect();
                self.call_named(name, args)
            }
            _ => self.call_named(name, args),
        }
    }

    /// `name := value`, or a column, which gives its own name.
    fn named_fields(&mut self, args: &[(Option<&ast::Ident>, &ast::Expr)]) -> Result<Vec<Selected>> {
        let mut fields = Vec::new();
        for (name, value) in args {
            let Some(name) = name.cloned().or_else(|| as_path(value)?.pop()) else {
                bail!("each field needs a name; write it as name := {value}")
            };
            fields.push(Selected { name: name.value, value: self.expr(value)? });
        }
        Ok(fields)
    }

    fn struct_fields(&mut self, whole: Typed) -> Result<Vec<Selected>> {
        match &whole.data_type {
            DataType::Struct(_) => self.fields_of(whole),
            other => Err(typing::mismatch("a function of structs", [other])),
        }
    }

    /// A field whose name has come before replaces that one.
    pub(super) fn struct_of(&mut self, fields: Vec<Selected>) -> Result<Typed> {
        let mut kept: Vec<Selected> = Vec::new();
        for field in fields {
            match position_of(kept.iter().map(|it| it.name.as_str()), &field.name) {
                Some(at) => kept[at].value = field.value,
                None => kept.push(field),
            }
        }
        let args = kept.into_iter().flat_map(|field| [Typed::literal(field.name.as_str()), field.value]);
        self.call_named("named_struct", args.collect())
    }

    /// By its name, or by its position from 1.
    fn struct_extract(&mut self, whole: Typed, field: &Typed) -> Result<Typed> {
        if let Some(name) = field.constant_text() {
            return Ok(self.field(whole, &name)?.value);
        }
        let fields = self.struct_fields(whole)?;
        match field.constant() {
            Some(ScalarValue::Int64(Some(position @ 1..))) if position as usize <= fields.len() => {
                Ok(fields[position as usize - 1].value.clone())
            }
            _ => Err(invalid!(
                "a field is named by a constant: its name, or a number from 1 to {}",
                fields.len()
            )),
        }
    }
}
