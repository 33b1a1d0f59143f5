//! Hashes, and the spellings of bytes and numbers in other alphabets.

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int64Array, StringArray};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha1::{Digest, Sha1};

use super::scalar::Kind::{Any, Bytes, Integer, Text};
use super::scalar::{Arguments, Function};
use crate::error::{Result, bail};
use crate::render::Values;

pub const FUNCTIONS: &[Function] = &[
    Function { usage: "hash(value [, value, …])", parameters: &[Any, Any], result: Integer, body: hashes },
    Function {
        usage: "crc32(bytes)",
        parameters: &[Bytes],
        result: Integer,
        body: |args| each_bytes::<Int64Array, _>(args, |bytes| i64::from(crc32fast::hash(bytes))),
    },
    Function {
        usage: "_sha1(bytes)",
        parameters: &[Bytes],
        result: Bytes,
        body: |args| each_bytes::<BinaryArray, _>(args, |bytes| Sha1::digest(bytes).to_vec()),
    },
    // DataFusion's `encode` leaves out the padding.
    Function {
        usage: "to_base64(bytes)",
        parameters: &[Bytes],
        result: Text,
        body: |args| each_bytes::<StringArray, _>(args, |bytes| BASE64_STANDARD.encode(bytes)),
    },
    Function {
        usage: "to_base(number, radix)",
        parameters: &[Integer, Integer],
        result: Text,
        body: to_base,
    },
    Function {
        usage: "bit_count(number)",
        parameters: &[Integer],
        result: Integer,
        body: |args| {
            let counts: Int64Array = args.integers(0)?.unary(|number| number.count_ones().into());
            Ok(Arc::new(counts))
        },
    },
];

fn each_bytes<A: Array + FromIterator<Option<T>> + 'static, T>(
    args: &Arguments,
    map: impl Fn(&[u8]) -> T,
) -> Result<ArrayRef> {
    Ok(Arc::new(args.array(0)?.as_binary::<i32>().iter().map(|bytes| bytes.map(&map)).collect::<A>()))
}

/// Hashes the values as JSON, so that an `INT` and a `BIGINT` of one value hash alike. No hash is negative.
fn hashes(args: &Arguments) -> Result<ArrayRef> {
    let arrays = (0..args.count()).map(|at| args.array(at)).collect::<Result<Vec<_>>>()?;
    let columns = arrays.iter().map(|array| Values::new(array)).collect::<Result<Vec<_>>>()?;
    let mut text = String::new();
    let hashes = (0..args.rows()).map(|row| {
        text.clear();
        for column in &columns {
            column.write_json(row, &mut text)?;
            text.push(',');
        }
        let mut hasher = DefaultHasher::new();
        hasher.write(text.as_bytes());
        Ok(Some((hasher.finish() >> 1) as i64))
    });
    Ok(Arc::new(hashes.collect::<Result<Int64Array>>()?))
}

/// A negative number is spelt by its 64 bits.
fn to_base(args: &Arguments) -> Result<ArrayRef> {
    let (numbers, radixes) = (args.integers(0)?, args.integers(1)?);
    let texts = numbers.iter().zip(&radixes).map(|row| match row {
        (Some(number), Some(radix @ 2..=36)) => {
            let radix = radix as u64;
            let rests =
                std::iter::successors(Some(number as u64), |rest| (*rest >= radix).then(|| rest / radix));
            let digits = rests.filter_map(|rest| char::from_digit((rest % radix) as u32, radix as u32));
            Ok(Some(digits.collect::<Vec<char>>().iter().rev().collect::<String>().to_uppercase()))
        }
        (Some(_), Some(radix)) => bail!("the radix must be 2 to 36, not {radix}"),
        _ => Ok(None),
    });
    Ok(Arc::new(texts.collect::<Result<StringArray>>()?))
}
