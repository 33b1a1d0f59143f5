//! Has `array_agg` collect [entries](kernels::ENTRY) where DataFusion would misjudge or waste memory.
//!
//! It overlooks the texts that views point to, counts a nested value as large as the batch that it came in,
//! and takes some 300 bytes for each value that it orders.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{ExprSchemable, SortExpr};

use crate::error::Result;
use crate::sql::functions::kernels;
use crate::sql::typing::Typed;

/// What to collect, in no order, in place of `value`. `None` if that would gain nothing, or cannot be done.
pub fn entry_of(value: &Typed, order_by: &[SortExpr]) -> Option<Typed> {
    let is_view = matches!(value.data_type, DataType::Utf8View | DataType::BinaryView);
    let would_gain = is_view || value.data_type.is_nested() || !order_by.is_empty();
    let mut parts = vec![value.clone()];
    for key in order_by {
        parts.push(Typed::new(key.expr.clone(), key.expr.get_type(&DFSchema::empty()).ok()?));
        parts.extend([Typed::literal(!key.asc), Typed::literal(key.nulls_first)]);
    }
    let can_encode = |part: &Typed| !part.data_type.is_null() && kernels::has_sort_key(&part.data_type);
    (would_gain && parts.iter().all(can_encode)).then(|| Typed::of_kernel(&kernels::ENTRY, parts))
}

/// The array that the collected entries stand for.
pub fn values_in(entries: Typed, value_type: &DataType) -> Result<Typed> {
    Ok(Typed::of_kernel(&kernels::VALUES_IN_ORDER, vec![entries, Typed::null(value_type)?]))
}
