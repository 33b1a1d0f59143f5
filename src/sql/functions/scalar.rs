//! A short way to declare a scalar function: its parameters, its result, and a body over arrays.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, ListBuilder, StringArray, StringBuilder, TimestampMicrosecondArray,
};
use arrow::datatypes::{DataType, IntervalUnit};
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::logical_expr::type_coercion::binary::type_union_coercion;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use crate::error::{Context, Result, bail, invalid};
use crate::time::timestamp_type;

/// The type of a parameter or a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Time,
    Text,
    Integer,
    Double,
    Boolean,
    Interval,
    /// As a parameter it also takes text.
    Bytes,
    /// An array of texts, as a result.
    Texts,
    /// Any value, as it is. As a result, the type of the first argument.
    Any,
    /// The first argument, in a type that DataFusion's sketch of distinct values takes.
    Countable,
    /// An array. As a parameter it also takes a plain value, which is an array of one.
    List,
    /// A value of the type that all the call's arrays and elements are cast to.
    Element,
}

impl Kind {
    fn accepts(self, given: &DataType) -> bool {
        given.is_null()
            || match self {
                Self::Time => {
                    given.is_string() || matches!(given, DataType::Timestamp(..) | DataType::Date32)
                }
                Self::Text => !given.is_nested(),
                Self::Integer => given.is_integer() || matches!(given, DataType::Decimal128(_, 0)),
                Self::Double => given.is_numeric(),
                Self::Boolean => *given == DataType::Boolean,
                Self::Interval => matches!(given, DataType::Interval(_)),
                Self::Bytes => given.is_binary() || given.is_string(),
                Self::Texts => false,
                Self::Any | Self::Countable | Self::List | Self::Element => true,
            }
    }

    fn data_type(self, given: &DataType, element: &DataType) -> DataType {
        match self {
            Self::Time => timestamp_type(),
            Self::Text => DataType::Utf8,
            Self::Integer => DataType::Int64,
            Self::Double => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Bytes => DataType::Binary,
            Self::Texts => DataType::new_list(DataType::Utf8, true),
            Self::Countable if given.is_floating() || matches!(given, DataType::Dictionary(..)) => {
                DataType::Utf8
            }
            Self::Any | Self::Countable => given.clone(),
            Self::List => DataType::new_list(element.clone(), true),
            Self::Element => element.clone(),
        }
    }
}

fn element_of(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(field) | DataType::LargeList(field) | DataType::FixedSizeList(field, _) => {
            Some(field.data_type())
        }
        _ => None,
    }
}

#[derive(Debug)]
pub struct Function {
    /// How to call it, as in `time_floor(time, period [, origin [, zone]])`. A parameter after the
    /// first bracket is optional, and `…` lets the last one repeat.
    pub usage: &'static str,
    pub parameters: &'static [Kind],
    pub result: Kind,
    pub body: fn(&Arguments) -> Result<ArrayRef>,
}

impl Function {
    pub fn udf(&'static self) -> ScalarUDF {
        ScalarUDF::new_from_impl(Declared {
            function: self,
            signature: Signature::user_defined(Volatility::Immutable),
        })
    }

    /// The kind of each argument of a call, however many there are.
    fn kinds(&self) -> impl Iterator<Item = Kind> {
        self.parameters.iter().chain(self.parameters.last().into_iter().cycle()).copied()
    }

    /// Checks the types of a call, and finds the one that [`Kind::Element`] stands for.
    fn check(&self, given: &[DataType]) -> Result<DataType> {
        let fewest = self.parameters.len() - self.usage.matches('[').count();
        let most = if self.usage.contains('…') { usize::MAX } else { self.parameters.len() };
        if !(fewest..=most).contains(&given.len())
            || !self.kinds().zip(given).all(|(kind, given)| kind.accepts(given))
        {
            return Err(invalid!("call it as {}", self.usage).blame(|culprit| culprit.is_mismatch = true));
        }
        let mut types = self.kinds().zip(given).filter_map(|(kind, given)| match kind {
            Kind::List => Some(element_of(given).unwrap_or(given)),
            Kind::Element => Some(given),
            _ => None,
        });
        match types.try_fold(DataType::Null, |common, next| type_union_coercion(&common, next)) {
            Some(DataType::Null) => Ok(DataType::Utf8),
            Some(common) => Ok(common),
            None => bail!("the arrays and values of {} must have one type", self.usage),
        }
    }
}

/// The arguments of one call, cast to the parameters' types.
pub struct Arguments {
    values: Vec<ColumnarValue>,
    rows: usize,
}

impl Arguments {
    /// Runs `body` on the arguments of a call, for a single row if they are all constants.
    pub fn apply(
        call: ScalarFunctionArgs,
        body: impl FnOnce(&Self) -> Result<ArrayRef>,
    ) -> DfResult<ColumnarValue> {
        let values = call.args;
        let rows = values.iter().find_map(|value| match value {
            ColumnarValue::Array(array) => Some(array.len()),
            ColumnarValue::Scalar(_) => None,
        });
        // For no rows there is no constant to compute.
        let rows = rows.or((call.number_rows == 0).then_some(0));
        let result = body(&Self { values, rows: rows.unwrap_or(1) })?;
        Ok(if rows.is_none() {
            ColumnarValue::Scalar(ScalarValue::try_from_array(&result, 0)?)
        } else {
            ColumnarValue::Array(result)
        })
    }

    pub fn of(values: Vec<ColumnarValue>, rows: usize) -> Self {
        Self { values, rows }
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn data_type(&self, at: usize) -> DataType {
        self.values[at].data_type()
    }

    pub fn array(&self, at: usize) -> Result<ArrayRef> {
        Ok(self.values[at].to_array(self.rows)?)
    }

    pub fn times(&self, at: usize) -> Result<TimestampMicrosecondArray> {
        Ok(self.array(at)?.as_primitive().clone())
    }

    pub fn integers(&self, at: usize) -> Result<Int64Array> {
        Ok(self.array(at)?.as_primitive().clone())
    }

    /// `default` stands for an argument that is left out.
    pub fn integers_or(&self, at: usize, default: i64) -> Result<Int64Array> {
        if at < self.count() { self.integers(at) } else { Ok(Int64Array::from_value(default, self.rows)) }
    }

    pub fn texts(&self, at: usize) -> Result<StringArray> {
        Ok(self.array(at)?.as_string().clone())
    }

    /// Maps the first argument, a text, into an array of type `A`. NULL gives NULL.
    pub fn each_text<A: Array + FromIterator<Option<T>> + 'static, T>(
        &self,
        map: impl Fn(&str) -> Result<Option<T>>,
    ) -> Result<ArrayRef> {
        let texts = self.texts(0)?;
        Ok(Arc::new(texts.iter().map(|text| text.map_or(Ok(None), &map)).collect::<Result<A>>()?))
    }

    /// The same for the first two.
    pub fn each_pair<A: Array + FromIterator<Option<T>> + 'static, T>(
        &self,
        map: impl Fn(&str, &str) -> Result<Option<T>>,
    ) -> Result<ArrayRef> {
        let (firsts, seconds) = (self.texts(0)?, self.texts(1)?);
        let pairs = firsts.iter().zip(&seconds).map(|(a, b)| a.zip(b));
        Ok(Arc::new(pairs.map(|pair| pair.map_or(Ok(None), |(a, b)| map(a, b))).collect::<Result<A>>()?))
    }

    /// An argument that is the same for every row; `None` if it is left out or NULL.
    pub fn constant(&self, at: usize) -> Result<Option<&ScalarValue>> {
        match self.values.get(at) {
            None => Ok(None),
            Some(ColumnarValue::Scalar(value)) => Ok(Some(value).filter(|value| !value.is_null())),
            Some(ColumnarValue::Array(_)) => bail!("its argument {} must be a constant", at + 1),
        }
    }

    pub fn optional_text(&self, at: usize) -> Result<Option<&str>> {
        Ok(self.constant(at)?.and_then(|value| value.try_as_str().flatten()))
    }

    pub fn text(&self, at: usize) -> Result<&str> {
        let Some(text) = self.optional_text(at)? else { bail!("its argument {} cannot be NULL", at + 1) };
        Ok(text)
    }
}

/// A result of [`Kind::Texts`], from the texts of each row.
pub fn text_lists<L: IntoIterator<Item = Option<S>>, S: AsRef<str>>(
    rows: impl Iterator<Item = Result<Option<L>>>,
) -> Result<ArrayRef> {
    let mut lists = ListBuilder::new(StringBuilder::new());
    for row in rows {
        lists.append_option(row?);
    }
    Ok(Arc::new(lists.finish()))
}

#[derive(Debug)]
struct Declared {
    function: &'static Function,
    signature: Signature,
}

compared_by_name!(Declared);

impl ScalarUDFImpl for Declared {
    fn name(&self) -> &str {
        self.function.usage.split('(').next().unwrap_or_default()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> DfResult<Vec<DataType>> {
        // DataFusion would bury a refusal from here in words of its own, so `return_type` makes it.
        let Ok(element) = self.function.check(given) else { return Ok(given.to_vec()) };
        let wanted = self.function.kinds().zip(given).map(|(kind, given)| match kind {
            Kind::List if element_of(given).is_none() => element.clone(),
            kind => kind.data_type(given, &element),
        });
        Ok(wanted.collect())
    }

    fn return_type(&self, given: &[DataType]) -> DfResult<DataType> {
        let first = given.first().unwrap_or(&DataType::Null);
        Ok(self.function.result.data_type(first, &self.function.check(given)?))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> DfResult<ColumnarValue> {
        let name = || self.name().trim_start_matches('_').to_uppercase();
        Arguments::apply(call, |args| (self.function.body)(args).context(name))
    }
}
