//! The metrics of a spec that are sketches. Each row gets a sketch of its own, and a rollup merges those.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::node::Node;
use super::value::Value;
use crate::error::{Context, Error, Result, bail, invalid};
use crate::sketch::{Builder, Family, Item, SketchConfig};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SketchMetric {
    pub config: SketchConfig,
    /// Druid's `lgK`, `size` or `k`, if the spec gives it.
    pub size: Option<i64>,
    /// Whether its input is sketches in Base64, and not values.
    merges: bool,
}

impl SketchMetric {
    /// `None` for any other type of metric. `node` has its settings.
    pub fn of(type_name: &str, node: &Node<'_>) -> Result<Option<Self>> {
        let (family, size_key, merges) = match type_name {
            "HLLSketchBuild" => (Family::Hll, "lgK", false),
            "HLLSketchMerge" => (Family::Hll, "lgK", true),
            "thetaSketch" => (Family::Theta, "size", node.get("isInputThetaSketch").flag(false)?),
            "quantilesDoublesSketch" => (Family::Quantiles, "k", false),
            _ => return Ok(None),
        };
        if node.get("stringEncoding").text()?.is_some_and(|name| !name.eq_ignore_ascii_case("utf8")) {
            node.get("stringEncoding").refuse()?;
        }
        let size = node.get(size_key).count()?.map(|size| i64::try_from(size).unwrap_or(i64::MAX));
        let config =
            SketchConfig::new(family, size, node.get("tgtHllType").text()?).context(|| &node.path)?;
        Ok(Some(Self { config, size, merges }))
    }

    /// A sketch for each of `values`. One that it cannot take is a `fault`, and gives an empty sketch.
    pub fn column(
        self,
        name: &str,
        values: Vec<Result<Value<'_>>>,
        fault: &mut impl FnMut(usize, Error),
    ) -> Result<ArrayRef> {
        let sketch_of = |(row, value): (usize, Result<Value<'_>>)| {
            let mut builder = Builder::new(self.config);
            let added =
                value.and_then(|it| it.elements().iter().try_for_each(|it| self.add(&mut builder, it)));
            added.err().into_iter().for_each(|cause| fault(row, cause.context(name)));
            builder.bytes().map(Some)
        };
        Ok(Arc::new(values.into_iter().enumerate().map(sketch_of).collect::<Result<BinaryArray>>()?))
    }

    fn add(self, builder: &mut Builder, value: &Value<'_>) -> Result<()> {
        let merge = |builder: &mut Builder, text: &str| {
            builder.merge(
                &BASE64_STANDARD.decode(text).map_err(|_| invalid!("the value is no sketch in Base64"))?,
            )
        };
        match value {
            Value::Null => Ok(()),
            Value::Text(text) if self.merges => merge(builder, text),
            _ if self.merges => bail!("the value is no sketch in Base64"),
            _ if self.config.family == Family::Quantiles => match (value.double(), value.text()) {
                (Some(number), _) => builder.add(Item::Double(number)),
                (None, text) => merge(builder, &text.unwrap_or_default())
                    .map_err(|_| invalid!("the value is no number, and no quantiles sketch in Base64")),
            },
            Value::Long(number) => builder.add(Item::Integer(*number)),
            Value::Double(number) => builder.add(Item::Double(*number)),
            other => builder.add(Item::Bytes(other.text().unwrap_or_default().as_bytes())),
        }
    }

    /// The same for a column of a table or of Parquet that is binary, as stored sketches are. Only the rows
    /// that `pass` add anything.
    pub fn of_binary(self, values: &ArrayRef, pass: &[bool]) -> Result<ArrayRef> {
        let values = cast(values, &DataType::Binary)?;
        let sketch_of = |(bytes, passes): (Option<&[u8]>, &bool)| {
            let mut builder = Builder::new(self.config);
            bytes.filter(|_| *passes).map_or(Ok(()), |bytes| builder.add_binary(bytes))?;
            builder.bytes().map(Some)
        };
        Ok(Arc::new(
            values.as_binary::<i32>().iter().zip(pass).map(sketch_of).collect::<Result<BinaryArray>>()?,
        ))
    }
}
