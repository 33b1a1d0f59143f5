//! Joins, and the commas in `FROM`.

use datafusion::common::ScalarValue;
use datafusion::logical_expr::utils::split_conjunction_owned;
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, Operator, lit};
use sqlparser::ast::{self, Join, JoinConstraint, JoinOperator, LateralView, TableFactor, TableWithJoins};

use super::deferred::Source;
use super::from::{FromItem, last_name};
use super::scope::{Clause, InStar, Namespace, Scope, Visible};
use super::stage::Stage;
use super::{Binder, Output};
use crate::error::{Result, did_you_mean, invalid};
use crate::sql::build;
use crate::sql::functions::join_chains;
use crate::sql::plan::operators::{self, Assignment, unchanged};
use crate::sql::plan::{
    Col, DependentJoin, JoinKind, Membership, columns_in, columns_of, depends_on, free_columns, has_column,
};
use crate::sql::typing;
use crate::table::schema::same_name;

const NO_CONSTRAINT: &JoinConstraint = &JoinConstraint::None;

impl Binder<'_> {
    pub(super) fn from(&mut self, items: &[TableWithJoins]) -> Result<FromItem> {
        if let [marker, sampled @ ..] = items
            && let TableFactor::Table { name, sample, .. } = &marker.relation
            && last_name(name) == build::SAMPLE
        {
            let all = self.from(sampled)?;
            return self.sampled(all, sample.as_ref());
        }
        let Some((first, others)) = items.split_first() else {
            return Ok(FromItem {
                plan: operators::one_row(),
                names: Namespace::default(),
                ordering: Vec::new(),
            });
        };
        let mut left = self.beside(&Namespace::default(), false, |binder| binder.joins(first))?;
        for item in others {
            let mut factors = item.joins.iter().map(|join| &join.relation).chain([&item.relation]);
            let right = self.beside(&left.names, factors.any(is_lateral), |binder| binder.joins(item))?;
            left = self.join(left, right, JoinType::Inner, NO_CONSTRAINT, false)?;
        }
        Ok(left)
    }

    pub(super) fn joins(&mut self, item: &TableWithJoins) -> Result<FromItem> {
        let TableWithJoins { relation, joins } = item;
        let mut left = self.table_factor(relation)?;
        // The parser has written `ASOF` as `GLOBAL`.
        for Join { relation, global: is_asof, join_operator } in joins {
            let (kind, constraint) = kind_of(join_operator)?;
            let is_apply = matches!(join_operator, JoinOperator::CrossApply | JoinOperator::OuterApply);
            let right =
                self.beside(&left.names, is_apply || is_lateral(relation), |it| it.table_factor(relation))?;
            left = self.join(left, right, kind, constraint, *is_asof)?;
        }
        Ok(left)
    }

    /// Spark's `LATERAL VIEW [OUTER] explode(…) t AS columns` is a lateral join with the function.
    pub(super) fn lateral_view(&mut self, left: FromItem, view: &LateralView) -> Result<FromItem> {
        let LateralView { lateral_view, lateral_view_name, lateral_col_alias, outer } = view;
        let ast::Expr::Function(ast::Function { name, args: ast::FunctionArguments::List(list), .. }) =
            lateral_view
        else {
            return Err(invalid!("LATERAL VIEW takes a function such as explode(array)").about("LATERAL"));
        };
        let columns = lateral_col_alias.iter().map(|column| column.value.clone()).collect();
        let function = TableFactor::Function {
            lateral: true,
            name: name.clone(),
            args: list.args.clone(),
            with_ordinality: false,
            alias: Some(build::alias_with_columns(last_name(lateral_view_name), columns)),
        };
        let right = self.beside(&left.names, true, |binder| binder.table_factor(&function))?;
        self.join(left, right, if *outer { JoinType::Left } else { JoinType::Inner }, NO_CONSTRAINT, false)
    }

    /// Binds an item that may refer to the items on its left.
    fn beside(
        &mut self,
        left: &Namespace,
        is_lateral: bool,
        bind: impl FnOnce(&mut Self) -> Result<FromItem>,
    ) -> Result<FromItem> {
        self.within(Scope::new(left.clone(), if is_lateral { Clause::From } else { Clause::Sibling }), bind)
    }

    fn join(
        &mut self,
        left: FromItem,
        right: FromItem,
        kind: JoinType,
        on: &JoinConstraint,
        is_asof: bool,
    ) -> Result<FromItem> {
        let shared = shared_columns(on, &left.names, &right.names)?;
        let mut both = left.names.clone();
        both.append(right.names.clone());
        let plan = self.within(Scope::new(both.clone(), Clause::From), |binder| {
            let mut conditions = Vec::new();
            if let JoinConstraint::On(condition) = on {
                conditions = split_conjunction_owned(binder.condition(condition, "ON")?);
            }
            for (number, (left, right)) in (1..).zip(&shared) {
                let op = if is_asof && number == shared.len() { Operator::GtEq } else { Operator::Eq };
                let test =
                    typing::compare(binder.as_written(&left.column), op, binder.as_written(&right.column));
                conditions.push(test.map_err(|error| error.about(&left.name))?);
            }
            if is_asof {
                return binder.asof_join(left.plan, right.plan, kind, conditions);
            }
            binder.plan_join(left.plan, right.plan, kind, conditions)
        })?;
        let (plan, names) = match kind {
            JoinType::LeftSemi | JoinType::LeftAnti => (plan, left.names),
            JoinType::RightSemi | JoinType::RightAnti => (plan, right.names),
            // As in DuckDB, the left side's columns stay in their places.
            _ if is_asof => {
                both.columns.retain(|it| shared.iter().all(|(_, right)| it.column != right.column));
                (plan, both)
            }
            _ => {
                let merged = self.merge_columns(&mut both, &shared, kind)?;
                (operators::extend(plan, merged)?, both)
            }
        };
        Ok(FromItem { plan, names, ordering: Vec::new() })
    }

    /// Each pair that `USING` names becomes one column, which comes first. It has the value of
    /// whichever side has the row. Returns those that must be computed.
    fn merge_columns(
        &mut self,
        names: &mut Namespace,
        shared: &[(Visible, Visible)],
        kind: JoinType,
    ) -> Result<Vec<Assignment>> {
        let mut computed = Vec::new();
        let mut merged = Vec::new();
        for (left, right) in shared {
            let column = match kind {
                JoinType::Right => right.column.clone(),
                JoinType::Full => {
                    let sides = vec![self.as_written(&left.column), self.as_written(&right.column)];
                    let either = self.call_named("coalesce", sides)?;
                    let column = self.names.fresh(&left.name, &either.data_type);
                    computed.push((either.expr, column.clone()));
                    column
                }
                _ => left.column.clone(),
            };
            names.columns.retain(|it| it.column != left.column && it.column != right.column);
            merged.extend(Namespace::of_table(None, vec![Output::new(&left.name, column)]).columns);
        }
        names.columns.splice(..0, merged);
        Ok(computed)
    }

    fn plan_join(
        &mut self,
        left: LogicalPlan,
        right: LogicalPlan,
        kind: JoinType,
        on: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        if depends_on(&right, &left) {
            return self.dependent_join(left, right, kind, on);
        }
        if kind == JoinType::Inner {
            let (later, plain): (Vec<Expr>, Vec<Expr>) =
                on.into_iter().partition(|it| self.is_waiting(&left, it));
            let plain = plain.into_iter().map(join_chains).collect::<Result<_, _>>()?;
            let mut stage = Stage::new(operators::join(left, right, kind, plain)?);
            if !later.is_empty() {
                self.filter(&mut stage, typing::all_of(later))?;
            }
            return Ok(stage.plan);
        }
        // A subquery that refers to one side only is computed on that side.
        let mut sides = [Stage::new(left), Stage::new(right)];
        let mut subqueries: Vec<Col> = on.iter().flat_map(columns_in).collect();
        subqueries.retain(|column| self.deferred.contains_key(column));
        let is_needed = |side: &Stage, column: &Col| {
            self.inputs_of(&column.expr()).iter().any(|input| has_column(&side.plan, input))
        };
        let is_per_pair = |column: &Col| {
            let is_volatile = matches!(self.deferred[column].source, Source::Once(_));
            is_volatile || sides.iter().all(|side| is_needed(side, column))
        };
        if subqueries.iter().any(is_per_pair) {
            let [left, right] = sides;
            return self.join_by_subquery(left.plan, right.plan, kind, on);
        }
        let (on_right, on_left) = subqueries.into_iter().partition(|column| is_needed(&sides[1], column));
        self.provide(&mut sides[0], on_left)?;
        self.provide(&mut sides[1], on_right)?;
        let on = on.into_iter().map(join_chains).collect::<Result<_, _>>()?;
        let [left, right] = sides;
        operators::join(left.plan, right.plan, kind, on)
    }

    /// `ON` becomes a filter within the right side, which runs for each row on the left.
    fn dependent_join(
        &mut self,
        left: LogicalPlan,
        right: LogicalPlan,
        kind: JoinType,
        on: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        let kind = match kind {
            JoinType::Inner => JoinKind::Inner,
            JoinType::Left => JoinKind::Left,
            JoinType::LeftSemi => JoinKind::Semi(Membership::default()),
            JoinType::LeftAnti => JoinKind::Anti(Membership::default()),
            _ => {
                let error = invalid!(
                    "the right side of a RIGHT or FULL JOIN cannot refer to the left; use LEFT JOIN LATERAL"
                );
                return Err(error.about("JOIN"));
            }
        };
        let columns = columns_of(&right);
        let mut matches = Stage::new(right);
        self.filter(&mut matches, typing::all_of(on))?;
        DependentJoin::plan(left, operators::keep(matches.plan, &columns)?, kind)
    }

    /// An outer, semi or anti join whose condition has a subquery on both sides.
    fn join_by_subquery(
        &mut self,
        left: LogicalPlan,
        right: LogicalPlan,
        kind: JoinType,
        on: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        match kind {
            JoinType::Right | JoinType::RightSemi | JoinType::RightAnti => {
                self.dependent_join(right, left, kind.swap(), on)
            }
            JoinType::Full => {
                let left = self.read_twice(left)?;
                let right = self.read_twice(right)?;
                let columns = [columns_of(&left), columns_of(&right)].concat();
                let mut padded = Vec::new();
                for column in columns_of(&left) {
                    padded.push((lit(ScalarValue::try_new_null(column.data_type())?), column));
                }
                padded.extend(unchanged(&columns_of(&right)));
                let matched = self.dependent_join(left.clone(), right.clone(), JoinType::Left, on.clone())?;
                let unmatched = self.dependent_join(right, left, JoinType::LeftAnti, on)?;
                operators::union_all(vec![
                    operators::keep(matched, &columns)?,
                    operators::project(unmatched, padded)?,
                ])
            }
            _ => self.dependent_join(left, right, kind, on),
        }
    }

    /// The same rows, as a plan whose copies cost nothing.
    fn read_twice(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        if !free_columns(&plan).is_empty() {
            return Ok(plan);
        }
        let columns = columns_of(&plan);
        let id = self.subplans.share(plan);
        self.subplans.read(id, &columns)
    }
}

fn is_lateral(factor: &TableFactor) -> bool {
    match factor {
        TableFactor::Derived { lateral, .. } => *lateral,
        TableFactor::Table { args, .. } => args.is_some(),
        TableFactor::UNNEST { .. } | TableFactor::Function { .. } => true,
        _ => false,
    }
}

fn kind_of(operator: &JoinOperator) -> Result<(JoinType, &JoinConstraint)> {
    use JoinOperator as Op;
    Ok(match operator {
        Op::Join(on) | Op::Inner(on) | Op::CrossJoin(on) => (JoinType::Inner, on),
        Op::Left(on) | Op::LeftOuter(on) => (JoinType::Left, on),
        Op::Right(on) | Op::RightOuter(on) => (JoinType::Right, on),
        Op::FullOuter(on) => (JoinType::Full, on),
        Op::Semi(on) | Op::LeftSemi(on) => (JoinType::LeftSemi, on),
        Op::Anti(on) | Op::LeftAnti(on) => (JoinType::LeftAnti, on),
        Op::RightSemi(on) => (JoinType::RightSemi, on),
        Op::RightAnti(on) => (JoinType::RightAnti, on),
        Op::CrossApply => (JoinType::Inner, NO_CONSTRAINT),
        Op::OuterApply => (JoinType::Left, NO_CONSTRAINT),
        Op::AsOf { .. } | Op::StraightJoin(_) | Op::ArrayJoin | Op::LeftArrayJoin | Op::InnerArrayJoin => {
            return Err(invalid!("this kind of join is not supported; use JOIN, or UNNEST for an array")
                .about("JOIN"));
        }
    })
}

/// The pairs of columns that `USING` or `NATURAL` sets equal.
fn shared_columns(
    on: &JoinConstraint,
    left: &Namespace,
    right: &Namespace,
) -> Result<Vec<(Visible, Visible)>> {
    let in_star = |side: &Namespace| {
        side.columns.iter().filter(|it| it.star == InStar::Yes).map(|it| it.name.clone()).collect::<Vec<_>>()
    };
    let names: Vec<String> = match on {
        JoinConstraint::Using(names) => names.iter().map(|name| last_name(name).to_owned()).collect(),
        JoinConstraint::Natural => {
            let on_right = in_star(right);
            in_star(left).into_iter().filter(|name| on_right.iter().any(|it| same_name(it, name))).collect()
        }
        JoinConstraint::On(_) | JoinConstraint::None => Vec::new(),
    };
    let find = |side: &Namespace, which: &str, name: &str| match side
        .column(name)
        .map_err(|error| error.note("To do so in a join, write ON"))?
    {
        Some(column) => Ok(column.clone()),
        None => {
            let hint = did_you_mean(name, in_star(side));
            Err(invalid!("the {which} side of the join has no column {name}{hint}").about(name))
        }
    };
    let mut pairs: Vec<(Visible, Visible)> = Vec::new();
    for name in names {
        if !pairs.iter().any(|(known, _)| same_name(&known.name, &name)) {
            pairs.push((find(left, "left", &name)?, find(right, "right", &name)?));
        }
    }
    Ok(pairs)
}
