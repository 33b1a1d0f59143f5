//! Gives each expression its type, and makes every conversion in it explicit.
//!
//! lakesh's own rules come first: for numbers, times and comparisons they differ from DataFusion's.
//! What they leave open, such as the arguments of most functions, follows DataFusion's signatures.

mod arithmetic;
mod calls;
mod clock;
mod comparison;
mod conversion;
mod decimal;
mod nested;
mod time;

use std::sync::{Arc, LazyLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result as DfResult, ScalarValue};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility, lit};
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};

pub use arithmetic::{arithmetic, negative, shift};
pub use calls::{call, in_own_types};
pub use clock::ClockWatch;
pub use comparison::{
    all_of, any_of, case, check_has_order, comparable, compare, compare_rows, condition, extreme, in_list,
    is_keyed, sortable, unify_compared,
};
pub use conversion::{Text, cast, cast_as_written, common_type, for_text, try_cast, unify};
pub use decimal::{Digits, parse as parse_decimal};
pub use time::{at_time_zone, is_instant, is_point, is_span, series_bounds};

use super::functions::Kernel;
use super::plan::Col;
use crate::error::{Error, Result, bail, invalid};
use crate::sql::functions::join_chains;
use crate::table::schema::sql_type;

/// Of the terms in an operand that is written out twice.
const MAX_REPEATED_TERMS: usize = 50_000;

/// An expression with its type. Finding that again would walk the whole expression.
#[derive(Clone, Debug, PartialEq)]
pub struct Typed {
    pub expr: Expr,
    pub data_type: DataType,
    /// Whether its value is made of number literals alone, and so can be had exactly.
    pub is_numeral: bool,
    /// The session's time zone where it was written, if that is not UTC. See [`cast_as_written`].
    pub zone: Option<Arc<str>>,
}

impl Typed {
    pub fn new(expr: Expr, data_type: DataType) -> Self {
        Self { expr, data_type, is_numeral: false, zone: None }
    }

    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        let value = value.into();
        Self::new(lit(value.clone()), value.data_type())
    }

    pub fn null(data_type: &DataType) -> Result<Self> {
        Ok(Self::new(lit(ScalarValue::try_new_null(data_type)?), data_type.clone()))
    }

    pub fn boolean(expr: Expr) -> Self {
        Self::new(expr, DataType::Boolean)
    }

    /// Its value, if that is the same for every row and can be computed without an error.
    pub fn constant(&self) -> Option<ScalarValue> {
        let is_variable = |part: &Expr| Ok(Col::of(part).is_some() || part.is_volatile_node());
        match self.expr.as_literal() {
            Some(value) => Some(value.clone()),
            None if self.expr.exists(is_variable).ok()? => None,
            None => evaluate(&join_chains(self.expr.clone()).ok()?).ok(),
        }
    }

    pub fn constant_text(&self) -> Option<String> {
        Some(self.constant()?.try_as_str()??.to_owned())
    }

    /// As a literal, if it is a constant.
    pub fn folded(self) -> Self {
        match self.constant() {
            Some(value) => Self { expr: lit(value), ..self },
            None => self,
        }
    }

    /// A copy for a second use. Nested copies double at each level, so there is a limit.
    pub fn repeated(&self) -> Result<Self> {
        let mut terms = 0;
        self.expr.apply(|part| {
            terms += usize::from(part.as_literal().is_none());
            Ok(if terms > MAX_REPEATED_TERMS { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        })?;
        if terms > MAX_REPEATED_TERMS {
            bail!(
                "nested BETWEEN, COALESCE and the like repeat an operand past the limit of {MAX_REPEATED_TERMS} terms; name an inner value in a subquery"
            );
        }
        Ok(self.clone())
    }

    /// The result of one of lakesh's inner functions.
    pub fn of_kernel(kernel: &'static Kernel, operands: Vec<Self>) -> Self {
        let types: Vec<DataType> = operands.iter().map(|operand| operand.data_type.clone()).collect();
        let exprs = operands.into_iter().map(|operand| operand.expr).collect();
        Self::new(kernel.udf().call(exprs), (kernel.result)(&types))
    }
}

impl From<&Col> for Typed {
    fn from(column: &Col) -> Self {
        Self::new(column.expr(), column.data_type().clone())
    }
}

/// Builds one step of an expression over `operands`, and converts those as DataFusion's rules ask.
///
/// `build` gets a column in place of each operand that is not a literal. The cost then does not
/// grow with the size of the operands.
pub fn by_signature(operands: Vec<Typed>, build: impl FnOnce(Vec<Expr>) -> DfResult<Expr>) -> Result<Typed> {
    let stand_in = |(at, operand): (usize, &Typed)| match operand.expr.as_literal() {
        Some(_) => operand.expr.clone(),
        None => Col::new(&at.to_string(), &operand.data_type).expr(),
    };
    let step = coerce(build(operands.iter().enumerate().map(stand_in).collect())?)?;
    // Some functions want a literal, and would not know one inside a cast. It may decide their type.
    let step = step.transform_up(|part| {
        let folded = matches!(part, Expr::Cast(_)).then(|| fold_step(&part)).flatten();
        Ok(Transformed::yes(folded.map_or(part.unalias(), lit)))
    });
    let step = step?.data;
    let data_type = step.get_type(&DFSchema::empty())?;

    let position = |part: &Expr| Col::of(part)?.name().parse::<usize>().ok();
    let mut uses = vec![0; operands.len()];
    step.apply(|part| {
        position(part).into_iter().for_each(|at| uses[at] += 1);
        Ok(TreeNodeRecursion::Continue)
    })?;
    let mut operands = operands;
    let whole = step.transform_up(|part| {
        let Some(at) = position(&part) else { return Ok(Transformed::no(part)) };
        uses[at] -= 1;
        Ok(Transformed::yes(match uses[at] {
            0 => std::mem::take(&mut operands[at].expr),
            _ => operands[at].repeated()?.expr,
        }))
    });
    Ok(Typed::new(whole?.data, data_type))
}

/// Adds the casts that DataFusion's rules ask for.
pub fn coerce(expr: Expr) -> DfResult<Expr> {
    Ok(expr.rewrite(&mut TypeCoercionRewriter::new(&DFSchema::empty()))?.data)
}

/// The error for a function or an operator whose operands have the wrong types.
pub fn mismatch<'a>(what: &str, types: impl IntoIterator<Item = &'a DataType>) -> Error {
    let names: Vec<String> = types.into_iter().map(sql_type).collect();
    invalid!("{what} cannot take ({}); check its arguments, or CAST them", names.join(", "))
        .blame(|culprit| culprit.is_mismatch = true)
}

/// The value of a step whose operands are all literals. One that fails is left for when it runs,
/// which it may never do.
pub fn fold_step(expr: &Expr) -> Option<ScalarValue> {
    let can_fold = match expr {
        Expr::ScalarFunction(call) => call.func.signature().volatility != Volatility::Volatile,
        Expr::BinaryExpr(_) | Expr::Like(_) | Expr::InList(_) | Expr::Case(_) => true,
        Expr::Cast(_) | Expr::TryCast(_) | Expr::Not(_) | Expr::Negative(_) => true,
        Expr::IsNull(_) | Expr::IsNotNull(_) | Expr::IsTrue(_) | Expr::IsNotTrue(_) => true,
        Expr::IsFalse(_) | Expr::IsNotFalse(_) => true,
        _ => false,
    };
    let stop_at_variable = |operand: &Expr| match operand.as_literal() {
        Some(_) => Ok(TreeNodeRecursion::Continue),
        None => Ok(TreeNodeRecursion::Stop),
    };
    if !can_fold || expr.apply_children(stop_at_variable).ok()? == TreeNodeRecursion::Stop {
        return None;
    }
    evaluate(expr).ok()
}

/// The type of a bound expression.
pub fn type_of(expr: &Expr) -> Result<DataType> {
    Ok(expr.get_type(&DFSchema::empty())?)
}

/// The value of an expression that refers to no column.
pub fn evaluate(expr: &Expr) -> Result<ScalarValue> {
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let row = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
    Ok(ScalarValue::try_from_array(&compile(expr, &DFSchema::empty())?.evaluate(&row)?.into_array(1)?, 0)?)
}

/// An expression over `columns`, ready to run outside a plan.
pub fn compile(expr: &Expr, columns: &DFSchema) -> Result<PhysicalExprRef> {
    static PROPERTIES: LazyLock<ExecutionProps> = LazyLock::new(|| {
        let mut options = ConfigOptions::new();
        options.execution.time_zone = Some("UTC".into());
        let mut properties = ExecutionProps::new();
        properties.mark_start_execution(Arc::new(options));
        properties
    });
    Ok(create_physical_expr(expr, columns, &PROPERTIES, &Default::default())?)
}
