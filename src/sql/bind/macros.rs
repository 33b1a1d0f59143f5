//! Calls of the macros that `CREATE MACRO` has made.

use std::mem::{replace, take};
use std::ops::ControlFlow;

use sqlparser::ast::{self, visit_expressions};

use super::Binder;
use super::call::Call;
use super::environment::{Argument, Environment};
use super::from::last_name;
use crate::error::{Context, Result, bail};
use crate::sql::functions::catalog::{self, Kind};
use crate::sql::typing::Typed;
use crate::sql::{MAX_VIEW_USES, OpenMacro, too_many_view_uses};
use crate::table::schema::same_name;

impl<'a> Binder<'a> {
    pub(super) fn macro_call(&mut self, call: &Call<'_>, called: &'a OpenMacro) -> Result<Typed> {
        call.check_is_scalar()?;
        self.view_uses += 1;
        if self.view_uses > MAX_VIEW_USES {
            return Err(too_many_view_uses());
        }
        let mut given: Vec<Option<Typed>> = vec![None; called.parameters.len()];
        let gathers = usize::from(has_aggregate(called.body()));
        self.scope().open_calls += gathers;
        for (position, (name, value)) in call.named_args()?.into_iter().enumerate() {
            let position = match name {
                Some(name) => called.parameters.iter().position(|known| same_name(known, &name.value)),
                None => Some(position),
            };
            let Some(slot) = position.and_then(|at| given.get_mut(at)).filter(|slot| slot.is_none()) else {
                bail!("call it as {}({})", call.name, called.parameters.join(", "))
            };
            *slot = Some(self.expr(value)?);
        }
        self.scope().open_calls -= gathers;

        // As a view does, it names tables as they were named where it was made.
        let inputs = replace(&mut self.inputs, called.inputs());
        let with_queries = take(&mut self.with_queries);
        let bound = self.inside(Environment::default(), |binder| binder.macro_body(call, called, given));
        self.with_queries = with_queries;
        self.inputs = inputs;
        bound.context(|| format!("in the macro {}", call.name))
    }

    fn macro_body(
        &mut self,
        call: &Call<'_>,
        called: &OpenMacro,
        given: Vec<Option<Typed>>,
    ) -> Result<Typed> {
        let mut environment = Environment::default();
        for (at, (name, value)) in called.parameters.iter().zip(given).enumerate() {
            let value = match (value, called.default(at)) {
                (Some(value), _) => value,
                (None, Some(default)) => self.expr(default)?,
                (None, None) => {
                    bail!("{name} has no value; call it as {}({})", call.name, called.parameters.join(", "))
                }
            };
            environment = environment.with(name, Argument::Value(self.once(value)));
        }
        self.inside(environment, |binder| binder.expr(called.body()))
    }
}

fn has_aggregate(body: &ast::Expr) -> bool {
    let is_aggregate = |call: &ast::Function| {
        catalog::find(&last_name(&call.name).to_lowercase())
            .is_some_and(|entry| entry.kind == Kind::Aggregate)
    };
    let walk = visit_expressions(body, |part| match part {
        ast::Expr::Function(call) if is_aggregate(call) => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    walk.is_break()
}
