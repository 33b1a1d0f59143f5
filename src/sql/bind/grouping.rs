//! `GROUP BY`, and the step that groups.

use datafusion::functions_aggregate::expr_fn::first_value;
use datafusion::logical_expr::{Expr, LogicalPlan};
use sqlparser::ast::{self, GroupByExpr, GroupByWithModifier};

use super::Binder;
use super::scope::Clause;
use super::stage::Stage;
use crate::error::{Result, bail, invalid};
use crate::sql::functions;
use crate::sql::plan::operators::{self, Assignment};
use crate::sql::plan::{Col, has_column};
use crate::sql::typing::{self, Typed};

/// As many as a `CUBE` of the greatest size has.
const MAX_GROUPING_SETS: usize = 4096;
/// DataFusion notes in one word which keys a set leaves out, and which copy of the set it is.
const MAX_SET_KEYS: usize = 52;

/// The keys of one grouping set, by their positions.
type KeySet = Vec<usize>;

#[derive(Default)]
pub struct Grouping {
    keys: Vec<Typed>,
    /// `None` if there is just one set, of all the keys.
    sets: Option<Vec<KeySet>>,
}

impl Grouping {
    pub fn position_of(&mut self, key: Typed) -> usize {
        self.keys.iter().position(|known| known.expr == key.expr).unwrap_or_else(|| {
            self.keys.push(key);
            self.keys.len() - 1
        })
    }
}

impl Binder<'_> {
    pub(super) fn group_by(&mut self, group_by: &GroupByExpr) -> Result<Option<Grouping>> {
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = group_by;
        let each_alone = |items: &[ast::Expr]| items.iter().map(|item| vec![item.clone()]).collect();
        self.scope().clause = Clause::GroupBy;
        let grouping = match group_by {
            GroupByExpr::Expressions(items, _) => match modifiers.as_slice() {
                [] if items.is_empty() => return Ok(None),
                [] => self.grouping_sets(items)?,
                [GroupByWithModifier::Rollup] => {
                    self.grouping_sets(&[ast::Expr::Rollup(each_alone(items))])?
                }
                [GroupByWithModifier::Cube] => self.grouping_sets(&[ast::Expr::Cube(each_alone(items))])?,
                _ => bail!(
                    "GROUP BY can be followed only by WITH ROLLUP or WITH CUBE; write GROUP BY GROUPING SETS (…)"
                ),
            },
            GroupByExpr::All(_) if modifiers.is_empty() => self.unaggregated_items(),
            GroupByExpr::All(_) => bail!("nothing can follow GROUP BY ALL; write GROUP BY ROLLUP (…)"),
        };
        self.scope().key_columns = grouping.keys.iter().filter_map(|key| Col::of(&key.expr)).collect();
        Ok(Some(grouping))
    }

    /// `GROUP BY ALL`.
    fn unaggregated_items(&mut self) -> Grouping {
        let scope = self.scope();
        let calls: Vec<Col> =
            scope.aggregates.iter().chain(&scope.windows).map(|(_, it)| it.clone()).collect();
        let has_aggregate = !scope.aggregates.is_empty();
        let mut grouping = Grouping::default();
        for item in scope.selected.clone() {
            let inputs = self.inputs_of(&item.value.expr);
            // Beside an aggregate, a constant is no key: no input must still give one row.
            let is_constant = has_aggregate && inputs.is_empty();
            if !is_constant && !inputs.iter().any(|column| calls.contains(column)) {
                grouping.position_of(item.value);
            }
        }
        grouping
    }

    /// Each item stands for some sets, and the clause for every way to take one set from each.
    fn grouping_sets(&mut self, items: &[ast::Expr]) -> Result<Grouping> {
        let mut grouping = Grouping::default();
        let mut sets = vec![KeySet::new()];
        for item in items {
            let choices = self.sets_of(item, &mut grouping)?;
            check_set_count(sets.len() * choices.len())?;
            sets = sets
                .iter()
                .flat_map(|set| choices.iter().map(move |choice| [&set[..], choice].concat()))
                .collect();
        }
        for set in &mut sets {
            set.sort_unstable();
            set.dedup();
        }
        if sets.len() > 1 && grouping.keys.len() > MAX_SET_KEYS {
            bail!("the grouping sets have more than the limit of {MAX_SET_KEYS} keys");
        }
        grouping.sets = (sets.len() > 1).then_some(sets);
        Ok(grouping)
    }

    fn sets_of(&mut self, item: &ast::Expr, grouping: &mut Grouping) -> Result<Vec<KeySet>> {
        let mut bind_lists = |lists: &[Vec<ast::Expr>]| -> Result<Vec<KeySet>> {
            let mut position = |key| Ok(grouping.position_of(self.key(key, "GROUP BY")?));
            lists.iter().map(|list| list.iter().map(&mut position).collect()).collect()
        };
        Ok(match item {
            ast::Expr::GroupingSets(lists) => {
                let mut sets = Vec::new();
                for list in lists {
                    let inner = as_rollup_or_cube(list).unwrap_or_else(|| ast::Expr::Tuple(list.clone()));
                    sets.extend(self.sets_of(&inner, grouping)?);
                    check_set_count(sets.len())?;
                }
                sets
            }
            ast::Expr::Rollup(lists) => {
                let parts = bind_lists(lists)?;
                (0..=parts.len()).rev().map(|length| parts[..length].concat()).collect()
            }
            ast::Expr::Cube(lists) => {
                let mut sets = vec![KeySet::new()];
                for part in bind_lists(lists)? {
                    check_set_count(sets.len() * 2)?;
                    sets = sets.into_iter().flat_map(|set| [[&set[..], &part].concat(), set]).collect();
                }
                sets
            }
            ast::Expr::Tuple(keys) => bind_lists(std::slice::from_ref(keys))?,
            key => vec![vec![grouping.position_of(self.key(key, "GROUP BY")?)]],
        })
    }

    /// Groups the stage's rows, and computes the scope's aggregates.
    pub(super) fn group(&mut self, stage: &mut Stage, grouping: Grouping) -> Result<()> {
        let Grouping { keys, sets } = grouping;
        self.unnest(stage, Some(keys.iter().flat_map(|key| self.inputs_of(&key.expr)).collect()))?;
        let mut named_keys = Vec::new();
        let mut placed_keys = Vec::new();
        for key in keys {
            let value = Typed::new(self.place(stage, key.expr.clone())?, key.data_type);
            // A column keeps its name as a key, so that a subquery can refer to it.
            let own = Col::of(&key.expr).filter(|column| has_column(&stage.plan, column));
            let column = own.unwrap_or_else(|| self.names.fresh("key", &value.data_type));
            named_keys.push((key.expr, column.clone()));
            placed_keys.push((value, column));
        }
        let calls = self.scope().aggregates.clone();
        let mut calls = self.place_all(stage, calls)?;
        for (call, _) in &mut calls {
            point_grouping_at_keys(call, &placed_keys)?;
        }
        stage.then(|plan| self.aggregate_by(plan, placed_keys, sets, calls))?;
        stage.keys = named_keys;
        Ok(())
    }

    /// The different rows of `columns`.
    pub(super) fn distinct(&mut self, plan: LogicalPlan, columns: &[Col]) -> Result<LogicalPlan> {
        let keys = columns.iter().map(|column| (Typed::from(column), column.clone())).collect();
        self.aggregate_by(plan, keys, None, Vec::new())
    }

    fn aggregate_by(
        &mut self,
        plan: LogicalPlan,
        keys: Vec<(Typed, Col)>,
        sets: Option<Vec<KeySet>>,
        mut calls: Vec<Assignment>,
    ) -> Result<LogicalPlan> {
        let mut compared = Vec::new();
        let mut lengths = Vec::new();
        for (value, column) in keys {
            let key = typing::comparable(value.clone())?;
            if key.data_type == value.data_type {
                compared.push((key.expr, column));
            } else if sets.is_none() {
                // Intervals are grouped by their length, and a group shows one of them as it was.
                compared.push((key.expr, self.names.fresh("length", &key.data_type)));
                calls.push((first_value(value.expr, Vec::new()), column));
            } else {
                let length = self.names.fresh("length", &key.data_type);
                lengths.push((typing::cast(Typed::from(&length), &value.data_type)?.expr, column));
                compared.push((key.expr, length));
            }
        }
        if compared.is_empty() && (calls.is_empty() || sets.is_some()) {
            return self.totals(plan, sets.map_or(1, |sets| sets.len()), calls);
        }
        operators::extend(operators::aggregate(&mut self.names, plan, compared, sets, calls)?, lengths)
    }

    /// `copies` times the one row of an aggregation that has no keys.
    fn totals(&mut self, plan: LogicalPlan, copies: usize, calls: Vec<Assignment>) -> Result<LogicalPlan> {
        let row = match calls.is_empty() {
            true => operators::one_row(),
            false => operators::aggregate(&mut self.names, plan, Vec::new(), None, calls)?,
        };
        operators::union_all(vec![row; copies])
    }
}

/// Within `GROUPING SETS`, the parser takes `ROLLUP (…)` and `CUBE (…)` for calls.
fn as_rollup_or_cube(list: &[ast::Expr]) -> Option<ast::Expr> {
    let [ast::Expr::Function(call)] = list else { return None };
    let keys_of = |part: &ast::Expr| match part {
        ast::Expr::Tuple(keys) => keys.clone(),
        key => vec![key.clone()],
    };
    let parts = functions::arguments(call)?.into_iter().map(keys_of).collect();
    match call.name.to_string().to_lowercase().as_str() {
        "rollup" => Some(ast::Expr::Rollup(parts)),
        "cube" => Some(ast::Expr::Cube(parts)),
        _ => None,
    }
}

fn check_set_count(sets: usize) -> Result<()> {
    if sets > MAX_GROUPING_SETS {
        bail!(
            "GROUP BY has more than the limit of {MAX_GROUPING_SETS} grouping sets; list those that you need"
        );
    }
    Ok(())
}

/// The arguments of `grouping(…)` must be keys, in the very form in which those are grouped.
fn point_grouping_at_keys(call: &mut Expr, keys: &[(Typed, Col)]) -> Result<()> {
    let Expr::AggregateFunction(call) = call else { return Ok(()) };
    if call.func.name() != "grouping" {
        return Ok(());
    }
    for arg in &mut call.params.args {
        let Some((key, _)) = keys.iter().find(|(key, _)| key.expr == *arg && arg.as_literal().is_none())
        else {
            return Err(invalid!("each argument of grouping must be a key of GROUP BY").about("grouping"));
        };
        *arg = typing::comparable(key.clone())?.expr;
    }
    Ok(())
}
