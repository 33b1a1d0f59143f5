//! Orders inner joins greedily: of the pairs that a condition links, it joins the one with the smallest
//! result, until one is left (Fegaras, "A New Heuristic for Optimizing Large Queries", 1998).

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use datafusion::common::{Column, JoinConstraint, JoinType, NullEquality};
use datafusion::logical_expr::utils::can_hash;
use datafusion::logical_expr::{
    BinaryExpr, Expr, ExprSchemable, Filter, Join, LogicalPlan, Operator, binary_expr,
};

use super::estimate::{Estimate, Estimated, UNKNOWN_SELECTIVITY};
use super::sides::{keep, partitioned_if_large};
use crate::error::{Result, bail};

/// Some of the relations, as a bit for each.
type Relations = u64;

pub struct JoinGraph {
    /// Of each relation as it came.
    estimates: Vec<Estimate>,
    /// The relation and the position of each column.
    origins: BTreeMap<String, (usize, usize)>,
    trees: Vec<Tree>,
    classes: Vec<Class>,
    /// The other conditions that no tree tests yet, each with the relations that it needs.
    conditions: Vec<(Expr, Relations)>,
}

/// Relations that have been joined.
struct Tree {
    plan: LogicalPlan,
    relations: Relations,
    rows: f64,
}

/// Expressions that must all be equal, each on another relation. From `a = b` and `b = c` follows
/// `a = c`, by which those two can be joined first.
struct Class {
    /// `=`, or for two members `IS NOT DISTINCT FROM`.
    op: Operator,
    members: Vec<Member>,
}

struct Member {
    expr: Expr,
    relation: usize,
    distinct: f64,
}

impl JoinGraph {
    pub fn new(relations: Vec<Estimated>, conditions: Vec<Expr>) -> Self {
        let mut graph = Self {
            estimates: Vec::new(),
            origins: BTreeMap::new(),
            trees: Vec::new(),
            classes: Vec::new(),
            conditions: Vec::new(),
        };
        for (relation, (plan, estimate)) in relations.into_iter().enumerate() {
            let fields = plan.schema().fields().iter().enumerate();
            graph.origins.extend(fields.map(|(at, field)| (field.name().clone(), (relation, at))));
            graph.trees.push(Tree { plan, relations: 1 << relation, rows: estimate.rows });
            graph.estimates.push(estimate);
        }
        for condition in conditions {
            match graph.equality(&condition) {
                Some(class) => graph.add_class(class),
                None => graph.conditions.push((condition.clone(), graph.relations_in(&condition))),
            }
        }
        graph
    }

    fn relations_in(&self, expr: &Expr) -> Relations {
        let origins = expr.column_refs().into_iter().filter_map(|column| self.origins.get(&column.name));
        origins.fold(0, |relations, (relation, _)| relations | 1 << relation)
    }

    fn equality(&self, condition: &Expr) -> Option<Class> {
        let Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Eq | Operator::IsNotDistinctFrom),
            right,
        }) = condition
        else {
            return None;
        };
        let member = |expr: &Expr| {
            let relation = Some(self.relations_in(expr)).filter(|it| it.is_power_of_two())?.ilog2() as usize;
            let schema = self.trees[relation].plan.schema();
            let distinct = self.estimates[relation].distinct_of(expr, schema);
            can_hash(&expr.get_type(schema).ok()?).then(|| Member { expr: expr.clone(), relation, distinct })
        };
        let members = vec![member(left)?, member(right)?];
        (members[0].relation != members[1].relation).then_some(Class { op: *op, members })
    }

    /// Unites it with the classes that it shares a member with, unless one relation would then have two.
    fn add_class(&mut self, mut class: Class) {
        let can_unite = |a: &Class, b: &Class| {
            let pairs = || a.members.iter().flat_map(|a| b.members.iter().map(move |b| (a, b)));
            a.op == Operator::Eq
                && b.op == Operator::Eq
                && pairs().any(|(a, b)| a.expr == b.expr)
                && pairs().all(|(a, b)| a.relation != b.relation || a.expr == b.expr)
        };
        while let Some(at) = self.classes.iter().position(|other| can_unite(other, &class)) {
            let mut other = self.classes.remove(at);
            other.members.retain(|old| class.members.iter().all(|new| new.relation != old.relation));
            class.members.extend(other.members);
        }
        self.classes.push(class);
    }

    /// The plan that gives `columns`.
    pub fn join_all(mut self, columns: &[Column], threads: usize) -> Result<Estimated> {
        for at in 0..self.trees.len() {
            if let Some(own) = self.take_conditions(self.trees[at].relations) {
                let tree = &mut self.trees[at];
                tree.plan =
                    LogicalPlan::Filter(Filter::try_new(own, Arc::new(std::mem::take(&mut tree.plan)))?);
            }
        }
        while let Some((first, second, rows)) = self.best_pair() {
            let mut pair = [self.trees.remove(second), self.trees.remove(first)];
            pair.reverse();
            pair.sort_by(|a, b| a.rows.total_cmp(&b.rows));
            let [held, other] = pair;
            let relations = held.relations | other.relations;
            let (held_rows, other_rows) = (held.rows, other.rows);
            let joined = partitioned_if_large(self.join(held, other)?, held_rows, other_rows, threads);
            let kept = if self.trees.is_empty() {
                columns.to_vec()
            } else {
                self.needed_of(&joined, relations, columns)
            };
            self.trees.insert(first, Tree { plan: keep(joined, &kept)?, relations, rows });
        }
        let Some(Tree { plan, rows, .. }) = self.trees.pop() else { bail!("a join has no tables") };
        let distinct_of = |column: &Column| match self.origins.get(&column.name) {
            Some((relation, at)) => self.estimates[*relation].distinct[*at],
            None => rows,
        };
        Ok((keep(plan, columns)?, Estimate::new(rows, columns.iter().map(distinct_of).collect())))
    }

    /// The positions of two trees, in order, and the rows of their join.
    fn best_pair(&self) -> Option<(usize, usize, f64)> {
        let pairs = (0..self.trees.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        let rated = pairs.map(|(first, second)| {
            let (a, b) = (&self.trees[first], &self.trees[second]);
            let selectivity = self.selectivity(a, b);
            let rows = (a.rows * b.rows * selectivity.unwrap_or(1.0)).clamp(1.0, f64::MAX.sqrt());
            (selectivity.is_none(), rows, first, second)
        });
        let best = rated.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        best.map(|(_, rows, first, second)| (first, second, rows))
    }

    /// The share of all pairs of rows that match. `None` if no condition links the trees.
    fn selectivity(&self, a: &Tree, b: &Tree) -> Option<f64> {
        let linking: Vec<(&Class, f64)> = (self.classes.iter())
            .filter_map(|class| {
                let (in_a, in_b) = class.member_in(a).zip(class.member_in(b))?;
                Some((class, in_a.distinct.min(a.rows).max(in_b.distinct.min(b.rows))))
            })
            .collect();
        let mut combinations: f64 = linking.iter().map(|(_, values)| values).product();
        // The columns of a compound key are far from independent. Its values are about as many as
        // the rows of one of its two tables, and nothing says which.
        let rows_of_owner = |tree: &Tree| {
            let has_all = |relation: &usize| {
                linking.iter().all(|(class, _)| class.member_among(1 << relation).is_some())
            };
            let owners = (0..self.estimates.len())
                .filter(|relation| tree.relations >> relation & 1 == 1)
                .filter(has_all);
            owners.map(|relation| self.estimates[relation].stored_rows).reduce(f64::min)
        };
        if linking.len() > 1
            && let Some((in_a, in_b)) = rows_of_owner(a).zip(rows_of_owner(b))
        {
            let of_one_column = linking.iter().map(|(_, values)| *values).fold(1.0, f64::max);
            combinations = combinations.min((in_a * in_b).sqrt().max(of_one_column));
        }
        let both = a.relations | b.relations;
        let others = self.conditions.iter().filter(|(_, needed)| needed & !both == 0).count();
        // Without a key every pair of rows must be tried, however few pass.
        let is_linked = !linking.is_empty() || (others > 0 && a.rows.min(b.rows) < 10.0);
        is_linked.then(|| UNKNOWN_SELECTIVITY.powi(others.min(2) as i32) / combinations)
    }

    fn join(&mut self, left: Tree, right: Tree) -> Result<Join> {
        let mut keys = Vec::new();
        let mut others = Vec::new();
        for class in &self.classes {
            let Some((in_left, in_right)) = class.member_in(&left).zip(class.member_in(&right)) else {
                continue;
            };
            match class.op {
                Operator::Eq => keys.push((in_left.expr.clone(), in_right.expr.clone())),
                op => others.push(binary_expr(in_left.expr.clone(), op, in_right.expr.clone())),
            }
        }
        others.extend(self.take_conditions(left.relations | right.relations));
        Ok(Join::try_new(
            Arc::new(left.plan),
            Arc::new(right.plan),
            keys,
            others.into_iter().reduce(Expr::and),
            JoinType::Inner,
            JoinConstraint::On,
            NullEquality::NullEqualsNothing,
            false,
        )?)
    }

    /// The conditions that can be tested once `relations` are joined.
    fn take_conditions(&mut self, relations: Relations) -> Option<Expr> {
        let ready = self.conditions.extract_if(.., |(_, needed)| *needed & !relations == 0);
        ready.map(|(condition, _)| condition).reduce(Expr::and)
    }

    /// The columns of the join of `relations` that the result or a later join needs.
    fn needed_of(&self, joined: &LogicalPlan, relations: Relations, result: &[Column]) -> Vec<Column> {
        let is_open =
            |class: &&Class| class.members.iter().any(|member| relations >> member.relation & 1 == 0);
        let keys = self.classes.iter().filter(is_open).filter_map(|class| class.member_among(relations));
        let exprs =
            keys.map(|member| &member.expr).chain(self.conditions.iter().map(|(condition, _)| condition));
        let needed: HashSet<&str> =
            exprs.flat_map(Expr::column_refs).chain(result).map(|it| it.name.as_str()).collect();
        let mut columns = joined.schema().columns();
        columns.retain(|column| needed.contains(column.name.as_str()));
        columns
    }
}

impl Class {
    fn member_in(&self, tree: &Tree) -> Option<&Member> {
        self.member_among(tree.relations)
    }

    /// The members in one tree are equal already, so the one with the fewest values stands for them all.
    fn member_among(&self, relations: Relations) -> Option<&Member> {
        let within = self.members.iter().filter(|member| relations >> member.relation & 1 == 1);
        within.min_by(|a, b| a.distinct.total_cmp(&b.distinct))
    }
}
