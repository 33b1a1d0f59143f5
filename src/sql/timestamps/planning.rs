//! The places where DataFusion settles on a type for times before any rewrite has run.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Union, Volatility, cast, lit,
};

use super::{UNIFYING, unify};

/// A NULL of each type, after [`unify`] has cast those that it would.
fn unified<'a>(types: impl Iterator<Item = &'a DataType>) -> Result<Vec<Expr>> {
    let mut nulls =
        types.map(|data_type| ScalarValue::try_new_null(data_type).map(lit)).collect::<Result<Vec<_>>>()?;
    unify(nulls.iter_mut().collect(), &DFSchema::empty());
    Ok(nulls)
}

/// Where a column of a union is a timestamp on one side, makes it one on all.
pub fn unify_unions(plan: LogicalPlan) -> Result<LogicalPlan> {
    let unify = |plan| {
        let LogicalPlan::Union(Union { inputs, schema }) = &plan else { return Ok(Transformed::no(plan)) };
        let columns =
            |input: &Arc<LogicalPlan>| input.schema().columns().into_iter().map(Expr::Column).collect();
        let (mut lists, mut changed): (Vec<Vec<Expr>>, _) = (inputs.iter().map(columns).collect(), false);
        for at in 0..schema.fields().len() {
            let fields = || inputs.iter().map(|input| input.schema().qualified_field(at));
            let typed = unified(fields().map(|(_, field)| field.data_type()))?;
            for ((list, (table, field)), typed) in lists.iter_mut().zip(fields()).zip(typed) {
                let wanted = typed.get_type(&DFSchema::empty())?;
                if typed.as_literal().is_none() {
                    list[at] = cast(std::mem::take(&mut list[at]), wanted)
                        .alias_qualified(table.cloned(), field.name());
                    changed = true;
                }
            }
        }
        if !changed {
            return Ok(Transformed::no(plan));
        }
        let project = |(input, list): (&Arc<LogicalPlan>, Vec<Expr>)| {
            LogicalPlanBuilder::from(input.clone()).project(list)?.build().map(Arc::new)
        };
        let inputs = inputs.iter().zip(lists).map(project).collect::<Result<_>>()?;
        Ok(Transformed::yes(LogicalPlan::Union(Union::try_new_with_loose_types(inputs)?)))
    };
    Ok(plan.transform_up_with_subqueries(unify)?.data)
}

/// Lets the planner take `coalesce(time, '2020-01-01')` and its like, for the rewrite to mend.
pub fn lenient(function: Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    if !UNIFYING.contains(&function.name()) {
        return function;
    }
    Arc::new(Lenient { function, signature: Signature::variadic_any(Volatility::Immutable) }.into())
}

/// Undoes [`lenient`].
pub fn strict(function: &Arc<ScalarUDF>) -> Arc<ScalarUDF> {
    function.inner().downcast_ref::<Lenient>().map_or(function, |lenient| &lenient.function).clone()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Lenient {
    function: Arc<ScalarUDF>,
    signature: Signature,
}

impl ScalarUDFImpl for Lenient {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.call(unified(types.iter())?).get_type(&DFSchema::empty())
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("a call of {} was not rewritten", self.name())
    }
}
