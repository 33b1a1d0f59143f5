//! Comparisons and conditions, in SQL's three values.

use arrow::datatypes::{DataType, IntervalUnit};
use datafusion::logical_expr::{Case, Expr, Operator, binary_expr, lit};

use super::conversion::in_one_zone;
use super::{Text, Typed, cast, cast_as_written, common_type, nested, unify};
use crate::error::{Result, bail};
use crate::sql::functions::kernels;
use crate::table::schema::sql_type;
use crate::variant::holds_variant;

/// The form in which a value is compared, sorted, grouped and joined.
///
/// Arrow orders floats by their bits, so that -0 is less than 0 and a NaN with a sign is the least
/// of all. It orders intervals field by field, so that a thousand hours are less than a day. A variant has
/// many encodings of one value.
pub fn comparable(value: Typed) -> Result<Typed> {
    let is_literal = value.expr.as_literal().is_some();
    let result = match &value.data_type {
        DataType::Interval(_) => {
            let interval = cast(value, &DataType::Interval(IntervalUnit::MonthDayNano))?;
            Typed::of_kernel(&kernels::INTERVAL_LENGTH, vec![interval])
        }
        other if kernels::has_equal_forms(other) => Typed::of_kernel(&kernels::CANONICAL, vec![value]),
        _ => return Ok(value),
    };
    Ok(if is_literal { result.folded() } else { result })
}

/// The form in which values are put in order. Arrow's comparisons take a NULL inside an array or a
/// struct for the least value, and its sorts take it as they do any other NULL.
pub fn sortable(value: Typed) -> Result<Typed> {
    check_has_order(&value)?;
    Ok(with_inner_nulls_greatest(comparable(value)?))
}

pub fn check_has_order(value: &Typed) -> Result<()> {
    if holds_variant(&value.data_type) {
        bail!("values of type VARIANT have no order; CAST them to a number, a time or STRING");
    }
    Ok(())
}

/// A variant as JSON text.
pub fn as_json(variant: Typed) -> Typed {
    Typed::of_kernel(&kernels::VARIANT_TO_JSON, vec![variant])
}

fn with_inner_nulls_greatest(value: Typed) -> Typed {
    if is_keyed(&value.data_type) { Typed::of_kernel(&kernels::SORT_KEY, vec![value]) } else { value }
}

/// Whether DataFusion would put values of this type in a wrong order, so that [`extreme`] is needed.
pub fn is_keyed(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Interval(_)) || (data_type.is_nested() && kernels::has_sort_key(data_type))
}

/// The least or greatest of some values of one type. `choose` finds it among keys that sort rightly,
/// each of which holds its value as it was.
pub fn extreme(values: Vec<Typed>, choose: impl FnOnce(Vec<Typed>) -> Result<Typed>) -> Result<Typed> {
    let mut keys = Vec::new();
    let mut types = Vec::new();
    for value in values {
        check_has_order(&value)?;
        let parts = vec![comparable(value.repeated()?)?, value];
        types = parts.iter().map(|part| Typed::null(&part.data_type)).collect::<Result<_>>()?;
        keys.push(Typed::of_kernel(&kernels::SORT_KEY, parts));
    }
    types.insert(0, choose(keys)?);
    Ok(Typed::of_kernel(&kernels::VALUE_OF_SORT_KEY, types))
}

/// Brings values to the one form in which they are compared.
pub fn unify_compared(values: Vec<Typed>) -> Result<Vec<Typed>> {
    let mut common = common_type(&values, Text::IsParsed, "a comparison")?;
    // `x = 0.1` is to find the FLOAT that was stored as 0.1.
    let others = || values.iter().filter(|value| !value.is_numeral && !value.data_type.is_null());
    if others().next().is_some() && others().all(|value| value.data_type == DataType::Float32) {
        common = DataType::Float32;
    }
    if common.is_null() {
        common = DataType::Boolean;
    }
    let is_interval = matches!(common, DataType::Interval(_));
    let convert = |value: Typed| match value.data_type {
        DataType::Duration(_) if is_interval => Ok(value),
        _ => comparable(cast_as_written(value, &common)?),
    };
    in_one_zone(values).map(convert).collect()
}

pub fn compare(left: Typed, op: Operator, right: Typed) -> Result<Expr> {
    let is_ordering = matches!(op, Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq);
    if is_ordering {
        check_has_order(&left)?;
    }
    let mut operands = unify_compared(vec![left, right])?;
    if is_ordering {
        operands = operands.into_iter().map(with_inner_nulls_greatest).collect();
    }
    let right = operands.remove(1).expr;
    let left = operands.remove(0).expr;
    Ok(binary_expr(left, op, right))
}

/// `(a, b) op (c, d)`. Rows are ordered by the first pair that differs.
pub fn compare_rows(left: Vec<Typed>, op: Operator, right: Vec<Typed>) -> Result<Expr> {
    if left.len() != right.len() {
        bail!("a row of {} values cannot be compared with a row of {}", left.len(), right.len());
    }
    let pairs = left.into_iter().zip(right);
    let strict = match op {
        Operator::Lt | Operator::LtEq => Operator::Lt,
        Operator::Gt | Operator::GtEq => Operator::Gt,
        _ => {
            let tests = pairs.map(|(left, right)| compare(left, op, right)).collect::<Result<_>>()?;
            let needs_all = matches!(op, Operator::Eq | Operator::IsNotDistinctFrom);
            return Ok(if needs_all { all_of(tests) } else { any_of(tests) });
        }
    };
    let mut later_pairs: Option<Expr> = None;
    for (left, right) in pairs.rev() {
        later_pairs = Some(match later_pairs {
            None => compare(left, op, right)?,
            Some(later) => {
                let decides = compare(left.repeated()?, strict, right.repeated()?)?;
                decides.or(compare(left, Operator::Eq, right)?.and(later))
            }
        });
    }
    Ok(later_pairs.unwrap_or(lit(true)))
}

pub fn in_list(sought: Typed, mut items: Vec<Typed>) -> Result<Expr> {
    items.push(sought);
    let mut items = unify_compared(items)?;
    let sought = items.swap_remove(items.len() - 1);
    // DataFusion tries a list on no rows, and takes what gives one value there, as a `CASE` may, for a constant.
    let (constants, computed): (Vec<Expr>, Vec<Expr>) =
        items.into_iter().map(|item| item.folded().expr).partition(|item| item.as_literal().is_some());
    let mut tests = Vec::new();
    for item in computed {
        tests.push(sought.repeated()?.expr.eq(item));
    }
    if !constants.is_empty() {
        tests.insert(0, sought.expr.in_list(constants, false));
    }
    Ok(any_of(tests))
}

pub fn all_of(tests: Vec<Expr>) -> Expr {
    balanced(tests, Expr::and).unwrap_or(lit(true))
}

pub fn any_of(tests: Vec<Expr>) -> Expr {
    balanced(tests, Expr::or).unwrap_or(lit(false))
}

/// Joins tests as a shallow tree, since there may be very many.
fn balanced(mut tests: Vec<Expr>, join: fn(Expr, Expr) -> Expr) -> Option<Expr> {
    if tests.len() < 2 {
        return tests.pop();
    }
    let later = tests.split_off(tests.len() / 2);
    Some(join(balanced(tests, join)?, balanced(later, join)?))
}

/// A value that must be true, false or NULL. `place` names what asks for it.
pub fn condition(value: Typed, place: &str) -> Result<Expr> {
    if !matches!(value.data_type, DataType::Boolean | DataType::Null) {
        bail!(
            "{place} needs true or false, and this is {}; compare it with something",
            sql_type(&value.data_type)
        );
    }
    Ok(cast(value, &DataType::Boolean)?.expr)
}

/// `CASE WHEN condition THEN result … ELSE otherwise END`.
pub fn case(branches: Vec<(Expr, Typed)>, otherwise: Option<Typed>) -> Result<Typed> {
    let (conditions, mut results): (Vec<Expr>, Vec<Typed>) = branches.into_iter().unzip();
    results.extend(otherwise);
    let is_numeral = results.iter().all(|result| result.is_numeral || result.data_type.is_null());
    let mut results = unify(results, Text::Wins, "CASE")?;
    // A call of `error` has no type, and must still be made.
    if results.iter().any(|result| result.data_type.is_null() && result.expr.as_literal().is_none()) {
        results =
            results.into_iter().map(|result| cast(result, &DataType::Boolean)).collect::<Result<_>>()?;
    }
    let data_type = results[0].data_type.clone();
    if data_type.is_null() {
        return Typed::null(&data_type);
    }
    let mut results = results.into_iter().map(|result| Box::new(result.expr));
    let branches = conditions.into_iter().map(Box::new).zip(results.by_ref()).collect();
    let chosen = Typed {
        expr: Expr::Case(Case::new(None, branches, results.next())),
        data_type,
        is_numeral,
        zone: None,
    };
    Ok(nested::with_empty_nulls(chosen))
}
