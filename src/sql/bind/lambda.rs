//! The functions that run a lambda or an aggregate on the elements of an array, and `TRY`.

use std::mem::take;
use std::rc::Rc;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::functions_nested::expr_fn::array_length;
use datafusion::logical_expr::{Expr, lit, when};
use sqlparser::ast::{self, CastKind};

use super::Binder;
use super::aggregate::Modifiers;
use super::deferred::Source;
use super::environment::{Argument, Closure};
use crate::error::{Result, bail, invalid};
use crate::sql::functions::catalog::{self, Kind};
use crate::sql::functions::lambda::{Lambda, Operation};
use crate::sql::plan::{Col, columns_in};
use crate::sql::typing::{self, Text, Typed};

/// An array, and the columns that stand for each element and its position.
pub struct Elements {
    list: Typed,
    parameters: Vec<Col>,
}

impl Binder<'_> {
    /// Binds with a column for each of a lambda's parameters. Their names tell only how deep the
    /// lambda lies, so that one which is written twice is the same expression.
    fn in_lambda<T>(
        &mut self,
        types: &[DataType],
        bind: impl FnOnce(&mut Self, Vec<Col>) -> Result<T>,
    ) -> Result<T> {
        self.open_lambdas += 1;
        let column = |(at, data_type)| Col::new(&format!("parameter#{}.{at}", self.open_lambdas), data_type);
        let parameters = types.iter().enumerate().map(column).collect();
        let bound = bind(self, parameters);
        self.open_lambdas -= 1;
        bound
    }

    /// A call that runs `exprs`. Its arguments are `leading`, and then the other columns that those use.
    fn lambda_call(
        &self,
        operation: Operation,
        mut leading: Vec<Expr>,
        parameters: &[Col],
        mut exprs: Vec<Expr>,
        result: DataType,
    ) -> Result<Typed> {
        let mut columns = parameters.to_vec();
        if operation != Operation::Try {
            // With no start, the first element is not given to the lambda.
            let skipped = u64::from(operation == Operation::Reduce { has_start: false });
            let has_elements = array_length(leading[0].clone()).gt(lit(skipped));
            for (at, part) in take_shared_parts(&mut exprs, parameters)?.into_iter().enumerate() {
                columns_in(&part)
                    .iter()
                    .try_for_each(|column| self.check_is_same_for_all(column, parameters))?;
                columns.push(shared_column(at, &part)?);
                leading.push(when(has_elements.clone(), part).end()?);
            }
        }
        for column in exprs.iter().flat_map(columns_in) {
            if !columns.contains(&column) {
                self.check_is_same_for_all(&column, parameters)?;
                leading.push(column.expr());
                columns.push(column);
            }
        }
        Ok(Typed::new(Lambda::udf(operation, exprs, &columns, result.clone())?.call(leading), result))
    }

    /// Refuses a column that an earlier step would have to compute anew for each element.
    fn check_is_same_for_all(&self, column: &Col, parameters: &[Col]) -> Result<()> {
        if self.deferred.get(column).is_some_and(|deferred| {
            matches!(deferred.source, Source::Once(_)) && deferred.open_lambdas >= self.open_lambdas
        }) {
            bail!("a lambda or TRY cannot use a volatile value twice; compute that in a step of its own");
        }
        let calls =
            self.scopes.iter().flat_map(|it| it.aggregates.iter().chain(&it.windows).chain(&it.unnests));
        let call = calls.into_iter().find(|(_, result)| result == column);
        let inputs = self.inputs_of(&call.map_or(column.expr(), |(call, _)| call.clone()));
        if inputs.iter().any(|input| parameters.contains(input)) {
            bail!(
                "a lambda's parameter cannot stand in a subquery, an aggregate or an unnest; use list_aggregate, or unnest the array"
            );
        }
        Ok(())
    }

    /// `list_transform` or `list_filter`.
    pub(super) fn each_element(
        &mut self,
        operation: Operation,
        list: Typed,
        lambda: &Closure,
    ) -> Result<Typed> {
        let (list, element) = as_list(list)?;
        self.in_lambda(&[element, DataType::Int64], |binder, parameters| {
            let body = binder.apply_closure(lambda, parameters.iter().map(Typed::from).collect())?;
            let (body, result) = match operation {
                Operation::Filter => (typing::condition(body, "list_filter")?, list.data_type),
                _ => (body.expr, DataType::new_list(body.data_type, true)),
            };
            binder.lambda_call(operation, vec![list.expr], &parameters, vec![body], result)
        })
    }

    pub(super) fn reduce(&mut self, list: Typed, lambda: &Closure, start: Option<Typed>) -> Result<Typed> {
        let (list, element) = as_list(list)?;
        let mut so_far = start.as_ref().map_or(element.clone(), |start| start.data_type.clone());
        // The result may be wider than the start, as where 0 starts a sum of doubles. A decimal would grow without end.
        let first = self
            .in_lambda(&[so_far.clone(), element.clone(), DataType::Int64], |binder, parameters| {
                binder.apply_closure(lambda, parameters.iter().map(Typed::from).collect())
            })?;
        so_far = match typing::common_type(&[Typed::null(&so_far)?, first], Text::Wins, "list_reduce")? {
            DataType::Decimal128(_, scale) => DataType::Decimal128(38, scale),
            other => other,
        };
        let operation = Operation::Reduce { has_start: start.is_some() };
        let mut leading = vec![list.expr];
        leading.extend(start.map(|start| typing::cast(start, &so_far)).transpose()?.map(|start| start.expr));
        self.in_lambda(&[so_far.clone(), element, DataType::Int64], |binder, parameters| {
            let body = binder.apply_closure(lambda, parameters.iter().map(Typed::from).collect())?;
            if body.data_type.is_decimal() && scale_of(&body.data_type) > scale_of(&so_far) {
                bail!("the result of list_reduce would gain digits with each element; CAST the elements to DOUBLE");
            }
            let body = typing::cast(body, &so_far)?;
            binder.lambda_call(operation, leading, &parameters, vec![body.expr], so_far)
        })
    }

    /// `list_aggregate(list, 'name', further arguments…)`.
    pub(super) fn aggregate_elements(
        &mut self,
        list: Typed,
        name: &Typed,
        further: &[Typed],
    ) -> Result<Typed> {
        let name = name.constant_text().unwrap_or_default().to_lowercase();
        if !catalog::find(&name).is_some_and(|entry| entry.kind == Kind::Aggregate) || name == "grouping" {
            let error =
                invalid!("list_aggregate takes the name of an aggregate as a constant, such as 'sum'");
            return Err(error.about(&name));
        }
        let (list, element) = as_list(list)?;
        self.in_lambda(&[element, DataType::Int64], |binder, parameters| {
            let args = [Typed::from(&parameters[0])].into_iter().chain(further.iter().cloned());
            let args = args.map(Argument::Value).collect();
            let elements = Some(Rc::new(Elements { list, parameters }));
            binder.gather(&name, args, Modifiers { elements, ..Modifiers::default() })
        })
    }

    /// One aggregate function over the elements. `exprs` are its arguments, and then its filter.
    pub(super) fn accumulate_elements(
        &self,
        elements: &Elements,
        operation: Operation,
        exprs: Vec<Expr>,
        result: DataType,
    ) -> Result<Typed> {
        self.lambda_call(operation, vec![elements.list.repeated()?.expr], &elements.parameters, exprs, result)
    }

    /// `TRY(value)`.
    pub(super) fn tried(&mut self, value: &ast::Expr) -> Result<Typed> {
        // The cast of a literal would fail as it is bound.
        if let mut cast @ ast::Expr::Cast { .. } = value.clone()
            && let ast::Expr::Cast { kind: kind @ (CastKind::Cast | CastKind::DoubleColon), expr, .. } =
                &mut cast
            && matches!(**expr, ast::Expr::Value(_))
        {
            *kind = CastKind::TryCast;
            return self.tried(&cast);
        }
        self.in_lambda(&[], |binder, _| {
            let value = binder.expr(value)?;
            binder.lambda_call(Operation::Try, vec![lit(true)], &[], vec![value.expr], value.data_type)
        })
    }
}

/// Takes out of `exprs` what they compute from whole arrays, as in `x / list_sum(l)`, which would take
/// quadratic time if it were done for each element. What only some elements may need stays.
fn take_shared_parts(exprs: &mut [Expr], parameters: &[Col]) -> Result<Vec<Expr>> {
    let mut parts: Vec<Expr> = Vec::new();
    for expr in exprs {
        let rewritten = take(expr).transform_down(|part| {
            let used = columns_in(&part);
            let is_shared = used.iter().any(|column| column.data_type().is_nested())
                && !used.iter().any(|column| parameters.contains(column))
                && Col::of(&part).is_none()
                && !part.is_volatile();
            if !is_shared {
                let next =
                    if part.short_circuits() { TreeNodeRecursion::Jump } else { TreeNodeRecursion::Continue };
                return Ok(Transformed::new(part, false, next));
            }
            let at = parts.iter().position(|known| *known == part).unwrap_or(parts.len());
            let column = shared_column(at, &part)?;
            parts.extend((at == parts.len()).then_some(part));
            Ok(Transformed::new(column.expr(), true, TreeNodeRecursion::Jump))
        });
        *expr = rewritten?.data;
    }
    Ok(parts)
}

fn shared_column(at: usize, part: &Expr) -> Result<Col> {
    Ok(Col::new(&format!("shared#0.{at}"), &typing::type_of(part)?))
}

fn scale_of(data_type: &DataType) -> Option<i32> {
    typing::Digits::of(data_type).map(|digits| digits.scale)
}

/// As a plain `List`, with the type of its elements.
fn as_list(value: Typed) -> Result<(Typed, DataType)> {
    let element = match &value.data_type {
        DataType::List(element) | DataType::LargeList(element) | DataType::FixedSizeList(element, _) => {
            element.data_type().clone()
        }
        DataType::Null => DataType::Null,
        other => return Err(typing::mismatch("a function of arrays", [other])),
    };
    Ok((typing::cast(value, &DataType::new_list(element.clone(), true))?, element))
}
