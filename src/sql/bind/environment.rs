//! The parameters that an expression can see while it is the body of a definition, a macro or a lambda.
//!
//! Arguments are bound where they are written, and the body gets the results. So no name in an
//! argument can be mistaken for one in the body. Any other name in a macro's body is a column of the caller.

use std::mem::replace;
use std::rc::Rc;

use sqlparser::ast::{self, LambdaFunction};

use super::Binder;
use super::aggregate::Modifiers;
use crate::error::{Result, invalid};
use crate::sql::functions::catalog::Entry;
use crate::sql::typing::Typed;
use crate::table::schema::{same_name, sql_type};

#[derive(Clone, Default)]
pub struct Environment {
    /// The innermost come last.
    parameters: Vec<Rc<(String, Argument)>>,
    /// The function whose definition this is.
    pub defining: Option<&'static Entry>,
    /// What the aggregates in it get from the call that it stands for, such as `FILTER` and `OVER`.
    pub inherited: Option<Rc<Modifiers>>,
}

#[derive(Clone)]
pub enum Argument {
    Value(Typed),
    /// Stands for several arguments of a call.
    Values(Vec<Typed>),
    Lambda(Rc<Closure>),
}

/// A lambda, with what it could see where it was written.
pub struct Closure {
    pub parameters: Vec<String>,
    body: ast::Expr,
    environment: Environment,
}

impl Environment {
    pub fn with(mut self, name: &str, argument: Argument) -> Self {
        self.parameters.push(Rc::new((name.to_owned(), argument)));
        self
    }

    pub fn find(&self, name: &str) -> Option<&Argument> {
        self.parameters.iter().rfind(|parameter| same_name(&parameter.0, name)).map(|parameter| &parameter.1)
    }

    pub fn has_parameters(&self) -> bool {
        !self.parameters.is_empty()
    }
}

impl Argument {
    pub fn value(&self) -> Option<&Typed> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }

    pub fn type_name(&self) -> String {
        self.value().map_or_else(|| "a lambda".into(), |value| sql_type(&value.data_type))
    }
}

/// For a function that takes no lambda.
pub fn values_of(args: Vec<Argument>) -> Result<Vec<Typed>> {
    let value = |arg| match arg {
        Argument::Value(value) => Ok(value),
        _ => Err(invalid!("a lambda cannot stand here").blame(|culprit| culprit.is_mismatch = true)),
    };
    args.into_iter().map(value).collect()
}

impl Binder<'_> {
    pub(super) fn inside<T>(
        &mut self,
        environment: Environment,
        bind: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = replace(&mut self.environment, environment);
        let bound = bind(self);
        self.environment = outer;
        bound
    }

    /// The arguments of a call. None of them is [`Argument::Values`].
    pub(super) fn arguments(&mut self, written: &[&ast::Expr]) -> Result<Vec<Argument>> {
        let mut args = Vec::new();
        for expr in written {
            let passed_on = if let ast::Expr::Identifier(name) = expr {
                self.environment.find(&name.value)
            } else {
                None
            };
            match (expr, passed_on) {
                (ast::Expr::Lambda(lambda), _) => args.push(Argument::Lambda(self.closure(lambda))),
                (_, Some(Argument::Values(values))) => {
                    args.extend(values.iter().cloned().map(Argument::Value))
                }
                (_, Some(lambda @ Argument::Lambda(_))) => args.push(lambda.clone()),
                _ => args.push(Argument::Value(self.expr(expr)?)),
            }
        }
        Ok(args)
    }

    pub(super) fn closure(&self, lambda: &LambdaFunction) -> Rc<Closure> {
        let LambdaFunction { params, body, syntax: _ } = lambda;
        let parameters = params.iter().map(|parameter| parameter.name.value.clone()).collect();
        Rc::new(Closure { parameters, body: *body.clone(), environment: self.environment.clone() })
    }

    /// The body of a lambda, with these values for its parameters. It need not take them all.
    pub(super) fn apply_closure(&mut self, closure: &Closure, values: Vec<Typed>) -> Result<Typed> {
        if closure.parameters.len() > values.len() {
            return Err(
                invalid!("the lambda has too many parameters").blame(|culprit| culprit.is_mismatch = true)
            );
        }
        let mut environment = closure.environment.clone();
        for (name, value) in closure.parameters.iter().zip(values) {
            environment = environment.with(name, Argument::Value(value));
        }
        self.inside(environment, |binder| binder.expr(&closure.body))
    }
}
