//! `TABLESAMPLE` and `USING SAMPLE`. Every row has the same chance, whichever method is named.

use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{LogicalPlan, lit};
use sqlparser::ast::{self, TableSample, TableSampleKind, TableSampleQuantity, TableSampleUnit};

use super::Binder;
use super::from::FromItem;
use super::scope::{Clause, Namespace, Scope};
use crate::error::{Result, invalid};
use crate::sql::plan::{Col, operators};
use crate::sql::typing::{self, Typed};

impl Binder<'_> {
    pub(super) fn sampled(
        &mut self,
        mut item: FromItem,
        sample: Option<&TableSampleKind>,
    ) -> Result<FromItem> {
        let Some(TableSampleKind::BeforeTableAlias(sample) | TableSampleKind::AfterTableAlias(sample)) =
            sample
        else {
            return Ok(item);
        };
        let usage = || {
            invalid!(
                "a sample is a whole number of ROWS, or 0 to 100 PERCENT, as in TABLESAMPLE (10 PERCENT)"
            )
            .about("TABLESAMPLE")
        };
        let TableSample {
            modifier: _,
            name: _,
            quantity: Some(TableSampleQuantity { parenthesized: _, value, unit: Some(unit) }),
            seed,
            bucket: None,
            offset,
        } = sample.as_ref()
        else {
            return Err(usage());
        };
        if offset.is_some() {
            return Err(invalid!("OFFSET cannot follow a sample; put LIMIT before it").about("OFFSET"));
        }
        let (size, seed) = self.within(Scope::new(Namespace::default(), Clause::Limit), |binder| {
            let seed = seed.as_ref().map(|seed| binder.expr(&ast::Expr::Value(seed.value.clone())));
            Ok((typing::cast(binder.expr(value)?, &DataType::Float64)?.constant(), seed.transpose()?))
        })?;
        let Some(ScalarValue::Float64(Some(size @ 0.0..))) = size else { return Err(usage()) };
        let values = item.names.columns.iter().map(|visible| Typed::from(&visible.column)).collect();
        let (plan, draw) = self.with_draws(item.plan, values, seed)?;
        item.plan = match unit {
            TableSampleUnit::Percent if size <= 100.0 => {
                operators::filter(plan, vec![draw.expr().lt(lit(size / 100.0))])?
            }
            TableSampleUnit::Rows if size.fract() == 0.0 => {
                operators::limit(plan, &[draw.expr().sort(true, false)], 0, Some(size as i64))?
            }
            _ => return Err(usage()),
        };
        Ok(item)
    }

    /// Adds a column with a number from 0 up to 1. With a seed, that depends only on the row's `values` and on
    /// which copy of them it is, and so not on the order in which threads read the rows.
    fn with_draws(
        &mut self,
        plan: LogicalPlan,
        values: Vec<Typed>,
        seed: Option<Typed>,
    ) -> Result<(LogicalPlan, Col)> {
        let draw = self.names.fresh("draw", &DataType::Float64);
        let Some(seed) = seed else {
            let random = self.call_named("random", Vec::new())?;
            return Ok((operators::extend(plan, vec![(random.expr, draw.clone())])?, draw));
        };
        let of_row = self.call_named("hash", [vec![seed], values].concat())?;
        let (plan, copy) =
            operators::number_rows(&mut self.names, plan, vec![of_row.expr.clone()], Vec::new())?;
        let of_copy =
            typing::cast(self.call_named("hash", vec![of_row, Typed::from(&copy)])?, &DataType::Float64)?;
        Ok((operators::extend(plan, vec![(of_copy.expr / lit(i64::MAX as f64), draw.clone())])?, draw))
    }
}
