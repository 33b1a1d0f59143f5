//! The functions that read and combine [sketches](crate::sketch).

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Float64Array};
use arrow::datatypes::Float64Type;
use datafusion::common::ScalarValue;
use datasketches::common::{NonNanFloat, SearchCriteria};
use datasketches::theta::{ThetaANotB, ThetaIntersection};

use super::scalar::Kind::{Bytes, Double, Integer, Text};
use super::scalar::{Arguments, Function};
use crate::error::{Result, bail};
use crate::sketch::{self, Builder, Family, Quantiles, SketchConfig};

pub const FUNCTIONS: &[Function] = &[
    Function {
        usage: "_hll_estimate(sketch)",
        parameters: &[Bytes],
        result: Double,
        body: |args| estimates(args, |bytes| Ok(sketch::hll(bytes)?.estimate())),
    },
    Function {
        usage: "theta_sketch_estimate(sketch)",
        parameters: &[Bytes],
        result: Double,
        body: |args| estimates(args, |bytes| Ok(sketch::theta(bytes)?.estimate())),
    },
    Function {
        usage: "_hll_union(lgK, type, sketch [, sketch, …])",
        parameters: &[Integer, Text, Bytes, Bytes],
        result: Bytes,
        body: |args| unions(args, 2, SketchConfig::new(Family::Hll, size(args)?, args.optional_text(1)?)?),
    },
    Function {
        usage: "_theta_union(size, sketch [, sketch, …])",
        parameters: &[Integer, Bytes, Bytes],
        result: Bytes,
        body: |args| unions(args, 1, SketchConfig::new(Family::Theta, size(args)?, None)?),
    },
    Function {
        usage: "_theta_intersect(sketch [, sketch, …])",
        parameters: &[Bytes, Bytes],
        result: Bytes,
        body: |args| combine(args, 0, intersection),
    },
    Function {
        usage: "_theta_not(sketch [, sketch, …])",
        parameters: &[Bytes, Bytes],
        result: Bytes,
        body: |args| combine(args, 0, difference),
    },
    Function {
        usage: "ds_get_quantile(sketch, fraction)",
        parameters: &[Bytes, Double],
        result: Double,
        body: |args| look_up(args, quantile),
    },
    Function {
        usage: "ds_rank(sketch, number)",
        parameters: &[Bytes, Double],
        result: Double,
        body: |args| look_up(args, rank),
    },
];

fn size(args: &Arguments) -> Result<Option<i64>> {
    Ok(if let Some(ScalarValue::Int64(size)) = args.constant(0)? { *size } else { None })
}

fn estimates(args: &Arguments, estimate: fn(&[u8]) -> Result<f64>) -> Result<ArrayRef> {
    let sketches = args.array(0)?;
    let estimates = sketches.as_binary::<i32>().iter().map(|bytes| bytes.map(estimate).transpose());
    Ok(Arc::new(estimates.collect::<Result<Float64Array>>()?))
}

/// Makes one sketch of each row's arguments from `first` on. As in Druid, NULL is an empty sketch.
fn combine(
    args: &Arguments,
    first: usize,
    combine: impl Fn(&[Option<&[u8]>]) -> Result<Vec<u8>>,
) -> Result<ArrayRef> {
    let columns: Vec<ArrayRef> = (first..args.count()).map(|at| args.array(at)).collect::<Result<_>>()?;
    let of_row = |row| {
        let sketches = columns.iter().map(|it| it.is_valid(row).then(|| it.as_binary::<i32>().value(row)));
        combine(&sketches.collect::<Vec<_>>()).map(Some)
    };
    Ok(Arc::new((0..args.rows()).map(of_row).collect::<Result<BinaryArray>>()?))
}

fn unions(args: &Arguments, first: usize, config: SketchConfig) -> Result<ArrayRef> {
    combine(args, first, |sketches| {
        let mut union = Builder::new(config);
        sketches.iter().flatten().try_for_each(|bytes| union.merge(bytes))?;
        union.bytes()
    })
}

fn empty_theta() -> Result<Vec<u8>> {
    Builder::new(SketchConfig::new(Family::Theta, None, None)?).bytes()
}

fn intersection(sketches: &[Option<&[u8]>]) -> Result<Vec<u8>> {
    let mut shared = ThetaIntersection::new();
    for bytes in sketches.iter().flatten() {
        shared.update(&sketch::theta(bytes)?)?;
    }
    let shared = shared.to_sketch(true).filter(|_| sketches.iter().all(Option::is_some));
    shared.map_or_else(empty_theta, |sketch| Ok(sketch.serialize()))
}

fn difference(sketches: &[Option<&[u8]>]) -> Result<Vec<u8>> {
    let [Some(first), others @ ..] = sketches else { return empty_theta() };
    let mut rest = sketch::theta(first)?;
    for bytes in others.iter().flatten() {
        rest = ThetaANotB::new().compute(&rest, &sketch::theta(bytes)?, true)?;
    }
    Ok(rest.serialize())
}

fn look_up(args: &Arguments, answer: fn(&Quantiles, f64) -> Result<Option<f64>>) -> Result<ArrayRef> {
    let sketches = args.array(0)?;
    let numbers = args.array(1)?;
    let rows = sketches.as_binary::<i32>().iter().zip(numbers.as_primitive::<Float64Type>());
    let answers = rows.map(|(bytes, number)| match bytes.zip(number) {
        Some((bytes, number)) => answer(&sketch::quantiles(bytes)?, number),
        None => Ok(None),
    });
    Ok(Arc::new(answers.collect::<Result<Float64Array>>()?))
}

fn quantile(sketch: &Quantiles, fraction: f64) -> Result<Option<f64>> {
    if !(0.0..=1.0).contains(&fraction) {
        bail!("the fraction must be from 0 to 1, not {fraction}");
    }
    Ok(sketch.quantile(fraction, SearchCriteria::Inclusive)?.map(NonNanFloat::into_inner))
}

fn rank(sketch: &Quantiles, number: f64) -> Result<Option<f64>> {
    Ok(NonNanFloat::<f64>::new(number).ok().and_then(|it| sketch.rank(&it, SearchCriteria::Inclusive)))
}
