//! `LOOKUP(key, 'name')`: the value for a key in the table `lookup.name`.
//!
//! The engine reads each table that a query names into memory before the query is planned. A call
//! is then a plain function of its key, so it can stand wherever an expression can, unlike a join.

use std::hash::{Hash, Hasher};
use std::ops::ControlFlow;
use std::sync::Arc;

use ahash::AHashMap;
use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result as DfResult, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use sqlparser::ast::{Expr, Query, visit_expressions};

use super::calls::{arguments, literal_text};
use super::scalar::Arguments;
use crate::error::{Result, bail, excerpt, invalid};

/// The name of the function.
pub const LOOKUP: &str = "lookup";

/// The names of the lookups that a query uses, each once.
pub fn lookups_in(query: &Query) -> Result<Vec<String>> {
    let mut names = Vec::new();
    let walk = visit_expressions(query, |expr| {
        if let Expr::Function(call) = expr
            && let Some(function) = call.name.0.last().and_then(|part| part.as_ident())
            && function.value.eq_ignore_ascii_case(LOOKUP)
        {
            match arguments(call).and_then(|args| literal_text(args.get(1)?)) {
                Some(name) => names.push(name.to_owned()),
                None => return ControlFlow::Break(()),
            }
        }
        ControlFlow::Continue(())
    });
    if walk.is_break() {
        bail!("call it as lookup(key, 'name' [, default]), with the name of a table in the schema lookup");
    }
    names.sort();
    names.dedup();
    Ok(names)
}

#[derive(Debug)]
pub struct Lookup {
    name: String,
    /// The position in `values` for each key, as text.
    rows: AHashMap<String, u64>,
    values: ArrayRef,
}

impl Lookup {
    pub fn new(name: String, table: &RecordBatch) -> Result<Self> {
        let [keys, values] = table.columns() else {
            bail!(
                "lookup.{name} must have two columns, a key and a value, and it has {}",
                table.num_columns()
            )
        };
        let mut rows = AHashMap::with_capacity(keys.len());
        for (key, row) in cast(keys, &DataType::Utf8)?.as_string::<i32>().iter().zip(0..) {
            if let Some(key) = key
                && rows.insert(key.to_owned(), row).is_some()
            {
                bail!(
                    "lookup.{name} has the key '{}' more than once; keep one row for each key",
                    excerpt(key)
                );
            }
        }
        Ok(Self { name, rows, values: values.clone() })
    }
}

/// The function `lookup`, for one query.
pub fn lookup_function(lookups: Vec<Lookup>) -> Arc<ScalarUDF> {
    Arc::new(ScalarUDF::new_from_impl(Lookups {
        lookups,
        signature: Signature::user_defined(Volatility::Immutable),
    }))
}

#[derive(Debug)]
struct Lookups {
    lookups: Vec<Lookup>,
    signature: Signature,
}

impl Lookups {
    fn named(&self, name: Option<&str>) -> Result<&Lookup> {
        let found = self.lookups.iter().find(|lookup| Some(lookup.name.as_str()) == name);
        found.ok_or_else(|| invalid!("the name of a lookup must be a string in quotes"))
    }

    fn names(&self) -> impl Iterator<Item = &String> {
        self.lookups.iter().map(|lookup| &lookup.name)
    }
}

/// A statement sees one version of each table, so the names say everything.
impl PartialEq for Lookups {
    fn eq(&self, other: &Self) -> bool {
        self.names().eq(other.names())
    }
}

impl Eq for Lookups {}

impl Hash for Lookups {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.names().for_each(|name| name.hash(state));
    }
}

impl ScalarUDFImpl for Lookups {
    fn name(&self) -> &str {
        LOOKUP
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, _: &[DataType]) -> DfResult<Vec<DataType>> {
        Ok(vec![DataType::Utf8; 2])
    }

    fn return_type(&self, _: &[DataType]) -> DfResult<DataType> {
        internal_err!("the type of a lookup depends on its name")
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> DfResult<FieldRef> {
        let lookup = self.named(args.scalar_arguments[1].and_then(|name| name.try_as_str().flatten()))?;
        Ok(Arc::new(Field::new(self.name(), lookup.values.data_type().clone(), true)))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        Arguments::apply(call, |args| {
            let lookup = self.named(args.optional_text(1)?)?;
            let rows: UInt64Array = args.texts(0)?.iter().map(|key| lookup.rows.get(key?).copied()).collect();
            Ok(take(&lookup.values, &rows, None)?)
        })
    }
}
