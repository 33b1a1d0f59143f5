//! Picks the rows of a segment that pass a condition, from its index alone.
//!
//! Any condition on one indexed column can be run over that column's dictionary, and the bitmaps
//! combined by AND and OR. NOT is pushed down to the leaves, each of which asks for the rows where
//! it is true or for those where it is false. So a NULL falls on neither side, as SQL requires.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, StringViewArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::filter::{Predicate, columns_of};
use crate::error::Result;
use crate::index::{self, Index, Rows};
use crate::table::Columns;

#[derive(Debug)]
pub enum BitmapTest {
    /// The rows whose value is among `values`, which are sorted; or else is another value.
    Values {
        column: usize,
        values: Vec<String>,
        among: bool,
    },
    /// The rows where a condition on one column has the result `wanted`.
    Dictionary {
        predicate: Predicate,
        wanted: bool,
    },
    /// A side that is `None` cannot use an index.
    And(Option<Box<Self>>, Option<Box<Self>>),
    Or(Box<Self>, Box<Self>),
}

/// Rows among which are all that pass.
pub struct Picked {
    pub rows: Rows,
    /// Whether all of them pass.
    pub is_exact: bool,
}

impl BitmapTest {
    /// The test for the rows where `expr` is `wanted`, or `None` if no index can help.
    pub fn new(expr: &Expr, wanted: bool, table: &SchemaRef, state: &dyn Session) -> Result<Option<Self>> {
        let side = |expr, wanted| Self::new(expr, wanted, table, state).map(|test| test.map(Box::new));
        match expr {
            Expr::Not(inner) => return Self::new(inner, !wanted, table, state),
            Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                let (left, right) = (side(left, wanted)?, side(right, wanted)?);
                return Ok(match (*op == Operator::And) == wanted {
                    true => (left.is_some() || right.is_some()).then(|| Self::And(left, right)),
                    false => left.zip(right).map(|(left, right)| Self::Or(left, right)),
                });
            }
            _ => {}
        }
        Ok(match columns_of(expr, table)?[..] {
            [column] if index::can_index(table.field(column).data_type()) => {
                Some(match listed_values(expr) {
                    Some((mut values, among)) => {
                        values.sort();
                        Self::Values { column, values, among: among == wanted }
                    }
                    None => Self::Dictionary { predicate: Predicate::new(expr, table, state)?, wanted },
                })
            }
            _ => None,
        })
    }

    /// `None` if this index cannot help. An error means that the index is damaged.
    pub fn pick<'a>(
        &'a self,
        index: &'a Index,
        columns: &'a Columns,
    ) -> BoxFuture<'a, Result<Option<Picked>>> {
        let pick = async move {
            let exact = |rows| Picked { rows, is_exact: true };
            Ok(match self {
                Self::Values { column, values, among } => {
                    let Some(indexed) = index.column(columns.stored_name(*column)).await? else {
                        return Ok(None);
                    };
                    let rows = indexed.rows_of(values).await?;
                    Some(exact(if *among { rows } else { indexed.other_rows(&rows).await? }))
                }
                Self::Dictionary { predicate, wanted } => {
                    by_dictionary(predicate, *wanted, index, columns).await?.map(exact)
                }
                Self::And(left, right) => {
                    let (mut both, mut is_exact): (Option<Rows>, _) = (None, true);
                    for side in [left, right] {
                        let picked = match side {
                            Some(side) => side.pick(index, columns).await?,
                            None => None,
                        };
                        is_exact &= picked.as_ref().is_some_and(|picked| picked.is_exact);
                        both = both.into_iter().chain(picked.map(|picked| picked.rows)).reduce(Rows::and);
                    }
                    both.map(|rows| Picked { rows, is_exact })
                }
                Self::Or(left, right) => {
                    let Some(left) = left.pick(index, columns).await? else { return Ok(None) };
                    let right = right.pick(index, columns).await?;
                    right.map(|right| Picked {
                        rows: left.rows.or(&right.rows, index.rows()),
                        is_exact: left.is_exact && right.is_exact,
                    })
                }
            })
        };
        pick.boxed()
    }
}

/// The values of `column = 'a'` or `column IN (…)`, and whether the test is for being among them.
fn listed_values(expr: &Expr) -> Option<(Vec<String>, bool)> {
    let text = |expr: &Expr| Some(expr.as_literal()?.try_as_str()??.to_owned());
    match expr {
        Expr::Column(_) => Some((vec!["true".into()], true)),
        Expr::BinaryExpr(BinaryExpr { left, op: op @ (Operator::Eq | Operator::NotEq), right }) => {
            left.try_as_col().and(text(right)).map(|value| (vec![value], *op == Operator::Eq))
        }
        Expr::InList(list) => list
            .expr
            .try_as_col()
            .and(list.list.iter().map(text).collect())
            .map(|values| (values, !list.negated)),
        _ => None,
    }
}

async fn by_dictionary(
    predicate: &Predicate,
    wanted: bool,
    index: &Index,
    columns: &Columns,
) -> Result<Option<Rows>> {
    let column = predicate.columns()[0];
    let Some(indexed) = index.column(columns.stored_name(column)).await? else { return Ok(None) };
    let data_type: &DataType = columns.schema.field(column).data_type();
    // A failure here may be on a value that no row still in question has, so the rows must decide.
    let test = |values: ArrayRef| {
        let results = predicate.evaluate(vec![cast(&values, data_type).ok()?], values.len()).ok()?;
        let hits = if wanted { results.values().clone() } else { !results.values() };
        Some(results.nulls().map_or(hits.clone(), |nulls| &hits & nulls.inner()))
    };
    let Some(null_passes) = test(new_null_array(data_type, 1)).map(|hits| hits.value(0)) else {
        return Ok(None);
    };
    let Some(rows) = indexed.rows_where(|values: &StringViewArray| test(Arc::new(values.clone()))).await?
    else {
        return Ok(None);
    };
    Ok(Some(if null_passes { rows.or(indexed.nulls().await?.as_ref(), index.rows()) } else { rows }))
}
