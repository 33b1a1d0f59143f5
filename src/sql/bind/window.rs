//! Window functions, and what follows `OVER`.

use std::sync::Arc;

use arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::expr::{NullTreatment, WindowFunction, WindowFunctionParams};
use datafusion::logical_expr::{
    AggregateUDF, Expr, ExprSchemable, SortExpr, WindowFrame, WindowFrameUnits, WindowFunctionDefinition, lit,
};
use sqlparser::ast::{
    self, Ident, NamedWindowDefinition, NamedWindowExpr, Value, WindowFrameBound, WindowSpec, WindowType,
};

use super::Binder;
use super::aggregate::{Modifiers, coerced_arguments};
use super::events::Ticks;
use super::query::SortKey;
use super::scope::Clause;
use crate::error::{Result, bail, did_you_mean, invalid};
use crate::sql::build;
use crate::sql::functions::windows::exclusion::{self, Exclusion};
use crate::sql::functions::windows::sequential::Sequential;
use crate::sql::functions::windows::sliding;
use crate::sql::functions::{aggregates, arguments, kernels, literal_text};
use crate::sql::typing::{self, Digits, Text, Typed};
use crate::table::schema::same_name;
use crate::time::timestamp_type;

/// These take rows out of a frame rightly. Any other is computed afresh for each frame.
const SLIDING: &[&str] = &["count", "sum", "min", "max"];

/// These would tell rows apart that a window with no `ORDER BY` takes as tied.
const RANKING: &[&str] = &["rank", "dense_rank", "percent_rank", "cume_dist"];

/// A window, bound.
#[derive(Clone)]
pub struct Over {
    partition_by: Vec<Expr>,
    order_by: Vec<SortExpr>,
    frame: WindowFrame,
    /// What `EXCLUDE` leaves out, and a value that is equal for the rows that tie.
    exclusion: Option<(Exclusion, Expr)>,
}

impl Over {
    pub fn excludes_rows(&self) -> bool {
        self.exclusion.is_some()
    }

    /// Whether rows leave the frame.
    pub fn slides(&self) -> bool {
        !self.frame.start_bound.is_unbounded()
    }
}

/// A window with no `ORDER BY` of its own takes the rows in the order in which they come.
pub fn inherit_order(call: &mut Expr, ordering: &[SortExpr]) {
    if let Expr::WindowFunction(call) = call
        && call.params.order_by.is_empty()
        && call.params.window_frame.units == WindowFrameUnits::Rows
        && !RANKING.contains(&call.fun.name())
    {
        call.params.order_by = ordering.to_vec();
    }
}

/// The windows of a `WINDOW` clause, each written out in full.
pub fn definitions(windows: &[NamedWindowDefinition]) -> Result<Vec<NamedWindowDefinition>> {
    let mut whole: Vec<NamedWindowDefinition> = Vec::new();
    for NamedWindowDefinition(name, window) in windows {
        if whole.iter().any(|earlier| same_name(&earlier.0.value, &name.value)) {
            return Err(invalid!("WINDOW has two windows called {}; rename one", name.value).at(name.span));
        }
        let spec = match window {
            NamedWindowExpr::NamedWindow(other) => named(&whole, other)?,
            NamedWindowExpr::WindowSpec(spec) => written_out(&whole, spec)?,
        };
        whole.push(NamedWindowDefinition(name.clone(), NamedWindowExpr::WindowSpec(spec)));
    }
    Ok(whole)
}

fn named(windows: &[NamedWindowDefinition], name: &Ident) -> Result<WindowSpec> {
    match windows.iter().find(|window| same_name(&window.0.value, &name.value)) {
        Some(NamedWindowDefinition(_, NamedWindowExpr::WindowSpec(spec))) => Ok(spec.clone()),
        _ => {
            let hint = did_you_mean(&name.value, windows.iter().map(|window| &window.0.value));
            Err(invalid!("there is no window {}{hint}", name.value).at(name.span))
        }
    }
}

/// `(w ORDER BY x)` has the clauses of `w`, and may add those that `w` lacks.
fn written_out(windows: &[NamedWindowDefinition], spec: &WindowSpec) -> Result<WindowSpec> {
    let WindowSpec { window_name, partition_by, order_by, window_frame } = spec;
    let Some(name) = window_name else { return Ok(spec.clone()) };
    let base = named(windows, name)?;
    let repeats_order = !order_by.is_empty() && !base.order_by.is_empty();
    let adds_partitions = partition_by.iter().any(|key| excluded_by(key).is_none());
    if adds_partitions || repeats_order || (window_frame.is_some() && base.window_frame.is_some()) {
        let error = invalid!("a window can add to {} only an ORDER BY or a frame that it lacks", name.value);
        return Err(error.at(name.span));
    }
    Ok(WindowSpec {
        window_name: None,
        partition_by: [partition_by.clone(), base.partition_by].concat(),
        order_by: [&base.order_by[..], order_by].concat(),
        window_frame: window_frame.clone().or(base.window_frame),
    })
}

/// The words after `EXCLUDE`, if `key` is the marker that stands for that.
fn excluded_by(key: &ast::Expr) -> Option<&str> {
    let ast::Expr::Function(call) = key else { return None };
    let is_marker = super::from::last_name(&call.name) == build::FRAME_EXCLUSION;
    literal_text(arguments(call).filter(|_| is_marker)?.first()?)
}

impl Binder<'_> {
    pub(super) fn over(&mut self, over: &WindowType) -> Result<Over> {
        let windows = &self.scope().named_windows;
        let WindowSpec { window_name: _, partition_by, order_by, window_frame } = match over {
            WindowType::NamedWindow(name) => named(windows, name)?,
            WindowType::WindowSpec(spec) => written_out(windows, spec)?,
        };
        let mut partitions = Vec::new();
        let exclusion = match partition_by.iter().find_map(excluded_by) {
            Some("CURRENT ROW") => Some(Exclusion::CurrentRow),
            Some("GROUP") => Some(Exclusion::Group),
            Some("TIES") => Some(Exclusion::Ties),
            _ => None,
        };
        let partition_by = partition_by.iter().filter(|key| excluded_by(key).is_none());
        for key in self.exprs(partition_by)?.into_iter().filter(|key| key.constant().is_none()) {
            partitions.push(typing::comparable(key)?.expr);
        }
        let mut keys = self.sort_keys(&order_by, Self::expr)?;
        let frame = frame(window_frame, &keys)?;
        if let [SortKey { value, options: _ }] = keys.as_mut_slice()
            && frame.units == WindowFrameUnits::Range
            && has_distance(&frame)
        {
            if value.zone.is_some()
                && typing::is_instant(&value.data_type)
                && distances(&frame).all(is_whole_days)
            {
                // A day is then one of the session's calendar, of whatever length.
                *value = typing::cast_as_written(
                    value.clone(),
                    &DataType::Timestamp(TimeUnit::Microsecond, None),
                )?;
            }
            *value = typing::cast(value.clone(), &type_for_distances(&value.data_type, &frame)?)?;
        }
        let mut tie = vec![Typed::literal(true)];
        for key in keys.iter().filter(|key| exclusion.is_some() && !key.value.data_type.is_null()) {
            tie.push(typing::comparable(key.value.clone())?);
        }
        let exclusion =
            exclusion.map(|exclusion| (exclusion, Typed::of_kernel(&kernels::SORT_KEY, tie).expr));
        let mut order_by: Vec<SortExpr> = keys.into_iter().map(SortKey::sort_expr).collect::<Result<_>>()?;
        if frame.regularize_order_bys(&mut order_by).is_err() {
            bail!(
                "a frame in GROUPS needs ORDER BY, and one in RANGE with a distance needs exactly one key there"
            );
        }
        Ok(Over { partition_by: partitions, order_by, frame, exclusion })
    }

    /// A function that is only a window function, such as `rank` or `lag`.
    pub(super) fn window_call(
        &mut self,
        name: &str,
        mut args: Vec<Typed>,
        modifiers: Modifiers,
    ) -> Result<Typed> {
        let Some(mut over) = modifiers.over else {
            bail!("{name} is a window function; put OVER (…) after it")
        };
        // `sessionize` is the one window function that is not registered with DataFusion.
        let Some(function) = self.state.window_functions().get(name) else {
            let Ok([time, gap]) = <[_; 2]>::try_from(args) else { return Err(typing::mismatch(name, [])) };
            if over.order_by.is_empty() {
                bail!("sessionize needs the rows in order; write OVER (PARTITION BY … ORDER BY time)");
            }
            over.frame = WindowFrame::new(None);
            let time = Ticks::of(time)?;
            let args = vec![time.value.expr.clone(), time.length(gap)?.expr];
            return self.add_window(Sequential::SESSIONIZE.udwf().into(), args, over, &Modifiers::default());
        };
        let is_shift = matches!(function.name(), "lag" | "lead");
        let default = if is_shift && args.len() == 3 { args.pop() } else { None };
        let count_at = usize::from(function.name() != "ntile");
        match args.get(count_at).map(Typed::constant) {
            Some(None) => bail!("the offset or count of {name} must be a constant"),
            Some(Some(count)) if count.is_null() => return Typed::null(&args[0].data_type),
            _ => {}
        }
        let definition = WindowFunctionDefinition::WindowUDF(function.clone());
        let modifiers = Modifiers { nulls: modifiers.nulls, ..Modifiers::default() };
        let mut apply = |args| {
            let build = |args| WindowFunction::new(definition.clone(), args).into();
            self.add_window(
                definition.clone(),
                coerced_arguments(name, args, build)?,
                over.clone(),
                &modifiers,
            )
        };
        let value = apply(args.clone())?;
        let Some(default) = default else { return Ok(value) };
        // At an offset of 0 the row is the present one, which is always there.
        let offset = args[1].constant().and_then(|offset| offset.cast_to(&DataType::Int64).ok());
        if offset == Some(0_i64.into()) {
            return with_default(value, Typed::literal(true).expr, default, name);
        }
        // The default is for a row that is not there, and not for a NULL in one that is.
        let found = match modifiers.nulls {
            Some(NullTreatment::IgnoreNulls) => value.clone(),
            _ => apply(vec![Typed::literal(true), args.remove(1)])?,
        };
        with_default(value, found.expr.is_not_null(), default, name)
    }

    pub(super) fn aggregate_over(
        &mut self,
        function: Arc<AggregateUDF>,
        mut args: Vec<Expr>,
        over: Over,
        modifiers: &Modifiers,
    ) -> Result<Typed> {
        if let Some((excluded, tie)) = over.exclusion.clone() {
            let ignores_nulls = modifiers.nulls == Some(NullTreatment::IgnoreNulls);
            let aggregate = aggregates::standalone(function, &args, modifiers.is_distinct, ignores_nulls)?;
            args.extend([modifiers.filter.clone().unwrap_or(lit(true)), tie]);
            return self.add_window(
                exclusion::udwf(aggregate, excluded).into(),
                args,
                over,
                &Modifiers::default(),
            );
        }
        let can_slide = SLIDING.contains(&function.name()) && !modifiers.is_distinct;
        let function = if over.slides() && !can_slide { sliding::recomputed(function) } else { function };
        self.add_window(WindowFunctionDefinition::AggregateUDF(function), args, over, modifiers)
    }

    /// Notes one call in the scope, and returns the column for its result.
    fn add_window(
        &mut self,
        fun: WindowFunctionDefinition,
        args: Vec<Expr>,
        over: Over,
        modifiers: &Modifiers,
    ) -> Result<Typed> {
        let name = fun.name().to_owned();
        let clause = self.scope().clause;
        if !matches!(clause, Clause::Select | Clause::Qualify | Clause::OrderBy) {
            bail!("the window function {name} cannot stand in {}; use QUALIFY, or a subquery", clause.name());
        }
        let params = WindowFunctionParams {
            args,
            partition_by: over.partition_by,
            order_by: over.order_by,
            window_frame: over.frame,
            filter: modifiers.filter.clone().map(Box::new),
            null_treatment: modifiers.nulls,
            distinct: modifiers.is_distinct,
        };
        let call = typing::coerce(WindowFunction { fun, params }.into())
            .map_err(|_| invalid!("the frame of {name} does not suit the type of its ORDER BY"))?;
        if let Some((_, known)) = self.scope().windows.iter().find(|(known, _)| *known == call) {
            return typing::in_own_types(Typed::from(known));
        }
        let column = self.names.fresh(&name, &call.get_type(&DFSchema::empty())?);
        self.scope().windows.push((call, column.clone()));
        typing::in_own_types(Typed::from(&column))
    }
}

fn with_default(value: Typed, is_found: Expr, default: Typed, function: &str) -> Result<Typed> {
    // An integer column keeps its type beside a whole number that fits.
    let is_whole = value.data_type.is_integer() && default.data_type.is_integer() && default.is_numeral;
    let narrow = is_whole.then(|| typing::cast(default.clone().folded(), &value.data_type).ok()).flatten();
    let mut both = typing::unify(vec![value, narrow.unwrap_or(default)], Text::IsParsed, function)?;
    let default = both.pop();
    typing::case(vec![(is_found, both.remove(0))], default)
}

fn frame(written: Option<ast::WindowFrame>, keys: &[SortKey]) -> Result<WindowFrame> {
    let key_type = keys.first().map(|key| &key.value.data_type);
    let mut frame = match written {
        None => WindowFrame::new(key_type.map(|_| false)),
        Some(mut written) => {
            let is_on_times =
                written.units == ast::WindowFrameUnits::Range && key_type.is_some_and(DataType::is_temporal);
            for bound in [&mut written.start_bound].into_iter().chain(&mut written.end_bound) {
                prepare_distance(bound, is_on_times)?;
            }
            WindowFrame::try_from(written).map_err(|_| {
                invalid!("a frame runs from an earlier bound to a later, and a distance in it is a plain number or an INTERVAL")
            })?
        }
    };
    // With no distance, `RANGE` is the same as `GROUPS`, which DataFusion can do on keys of any type.
    let is_plain = |it: &DataType| {
        it.is_numeric() || it.is_string() || matches!(it, DataType::Date32 | DataType::Timestamp(..))
    };
    let has_distance = has_distance(&frame);
    let is_measurable = |it: &DataType| it.is_numeric() || it.is_temporal() || it.is_null();
    if frame.units == WindowFrameUnits::Range && has_distance && !key_type.is_none_or(is_measurable) {
        bail!("a frame in RANGE with a distance must be ordered by a number or a time; use ROWS or GROUPS");
    }
    if frame.units == WindowFrameUnits::Range && !has_distance && !key_type.is_none_or(is_plain) {
        frame = WindowFrame::new_bounds(WindowFrameUnits::Groups, frame.start_bound, frame.end_bound);
    }
    Ok(frame)
}

/// `distance` is still the text of an interval.
fn is_whole_days(distance: &ScalarValue) -> bool {
    let interval = distance.cast_to(&DataType::Interval(IntervalUnit::MonthDayNano));
    matches!(interval, Ok(ScalarValue::IntervalMonthDayNano(Some(span))) if span.nanoseconds == 0)
}

fn has_distance(frame: &WindowFrame) -> bool {
    distances(frame).next().is_some()
}

fn distances(frame: &WindowFrame) -> impl Iterator<Item = &ScalarValue> {
    use datafusion::logical_expr::WindowFrameBound::{CurrentRow, Following, Preceding};
    [&frame.start_bound, &frame.end_bound].into_iter().filter_map(|bound| match bound {
        Preceding(distance) | Following(distance) => (!bound.is_unbounded()).then_some(distance),
        CurrentRow => None,
    })
}

/// A type that holds any key plus or minus a distance of the frame. DataFusion computes those in the key's
/// own type: it would round a distance, cut it to whole days, or take one that overflows for unbounded.
fn type_for_distances(key: &DataType, frame: &WindowFrame) -> Result<DataType> {
    const FITS_BIGINT: Digits = Digits { whole: 18, scale: 0 };
    if *key == DataType::Date32 {
        return Ok(timestamp_type());
    }
    let Some(mut digits) = Digits::of(key) else { return Ok(key.clone()) };
    for distance in distances(frame) {
        let exact = typing::parse_decimal(&distance.to_string()).and_then(|it| Digits::of(&it.data_type));
        let Some(exact) = exact else {
            bail!("a distance between exact numbers is written in plain digits, as in 10 or 2.5 PRECEDING")
        };
        digits = digits.covering(exact);
    }
    digits.whole += 1;
    Ok(if FITS_BIGINT.holds(digits) { DataType::Int64 } else { digits.data_type() })
}

/// DataFusion takes the number of an interval only in quotes, and would read a bare number as months.
fn prepare_distance(bound: &mut WindowFrameBound, is_on_times: bool) -> Result<()> {
    let (WindowFrameBound::Preceding(Some(distance)) | WindowFrameBound::Following(Some(distance))) = bound
    else {
        return Ok(());
    };
    match distance.as_mut() {
        ast::Expr::Interval(interval) => {
            if let ast::Expr::Value(literal) = interval.value.as_mut()
                && let Value::Number(digits, _) = &literal.value
            {
                literal.value = Value::SingleQuotedString(digits.clone());
            }
        }
        other if is_on_times => bail!("a distance between times needs a unit, as in INTERVAL {other} DAY"),
        _ => {}
    }
    Ok(())
}
