//! A column of whole numbers, times or decimals, kept in fewer bytes than its type takes.
//!
//! Each value is its distance from the least. A scan of cached columns mostly waits for memory, so it
//! is quicker to widen them again than to read them whole, and several times as many fit in the cache.

use arrow::array::{Array, ArrayData, ArrayRef, UInt32Array, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{ArrowNativeType, ArrowNativeTypeOp, DataType};

use crate::cpu::{min_max, vectorized};
use crate::error::Result;

pub struct NarrowColumn {
    data_type: DataType,
    least: i128,
    distances: Distances,
    nulls: Option<NullBuffer>,
}

enum Distances {
    Bytes(Vec<u8>),
    Shorts(Vec<u16>),
    Words(Vec<u32>),
}

/// The types in which Arrow keeps such values.
trait Native: ArrowNativeTypeOp + Ord + Into<i128> {
    /// The low bits of `value`.
    fn cut(value: i128) -> Self;
}

macro_rules! natives {
    ($($native:ty),*) => {$(
        impl Native for $native {
            fn cut(value: i128) -> Self {
                value as Self
            }
        }
    )*};
}
natives!(i32, i64, i128);

impl NarrowColumn {
    /// `None` for another type, or if it would be no smaller.
    pub fn of(array: &ArrayRef) -> Option<Self> {
        match array.data_type() {
            DataType::Int32 | DataType::Date32 => Self::of_natives::<i32>(&array.to_data()),
            DataType::Int64 | DataType::Timestamp(..) => Self::of_natives::<i64>(&array.to_data()),
            DataType::Decimal128(..) => Self::of_natives::<i128>(&array.to_data()),
            _ => None,
        }
    }

    fn of_natives<T: Native>(data: &ArrayData) -> Option<Self> {
        let values = &data.buffer::<T>(0)[..data.len()];
        let (least, greatest) = min_max(values, data.nulls()).unwrap_or((T::ZERO, T::ZERO));
        // What lies under a NULL may be cut short.
        let distances = values.iter().map(|value| value.sub_wrapping(least).into() as u32);
        let distances = match greatest.into().checked_sub(least.into())? {
            ..=0xFF => Distances::Bytes(distances.map(|distance| distance as u8).collect()),
            0x100..=0xFFFF => Distances::Shorts(distances.map(|distance| distance as u16).collect()),
            0x1_0000..=0xFFFF_FFFF if size_of::<T>() > 4 => Distances::Words(distances.collect()),
            _ => return None,
        };
        let least = least.into();
        Some(Self { data_type: data.data_type().clone(), least, distances, nulls: data.nulls().cloned() })
    }

    pub fn bytes(&self) -> usize {
        let distances = match &self.distances {
            Distances::Bytes(distances) => size_of_val(distances.as_slice()),
            Distances::Shorts(distances) => size_of_val(distances.as_slice()),
            Distances::Words(distances) => size_of_val(distances.as_slice()),
        };
        distances + self.nulls.as_ref().map_or(0, |nulls| nulls.buffer().capacity())
    }

    /// The rows at `offsets`, or else all of them.
    pub fn read(&self, offsets: Option<&UInt32Array>) -> Result<ArrayRef> {
        let offsets = offsets.map(|offsets| offsets.values().as_ref());
        let (values, width) = match self.data_type {
            DataType::Int32 | DataType::Date32 => (self.values::<i32>(offsets), size_of::<i32>()),
            DataType::Decimal128(..) => (self.values::<i128>(offsets), size_of::<i128>()),
            _ => (self.values::<i64>(offsets), size_of::<i64>()),
        };
        let nulls = match (&self.nulls, offsets) {
            (Some(nulls), Some(offsets)) => Some(
                BooleanBuffer::collect_bool(offsets.len(), |at| nulls.is_valid(offsets[at] as usize)).into(),
            ),
            (nulls, _) => nulls.clone(),
        };
        let data = ArrayData::builder(self.data_type.clone()).len(values.len() / width).add_buffer(values);
        Ok(make_array(data.nulls(nulls).build()?))
    }

    fn values<T: Native>(&self, offsets: Option<&[u32]>) -> Buffer {
        let least = T::cut(self.least);
        match &self.distances {
            Distances::Bytes(distances) => widened(distances, least, offsets),
            Distances::Shorts(distances) => widened(distances, least, offsets),
            Distances::Words(distances) => widened(distances, least, offsets),
        }
    }
}

fn widened<D: ArrowNativeType + Into<i128>, T: Native>(
    distances: &[D],
    least: T,
    offsets: Option<&[u32]>,
) -> Buffer {
    let value = move |distance: D| least.add_wrapping(T::cut(distance.into()));
    let Some(offsets) = offsets else {
        let mut values = Vec::with_capacity(distances.len());
        vectorized(
            #[inline(always)]
            || {
                for (slot, distance) in values.spare_capacity_mut().iter_mut().zip(distances) {
                    slot.write(value(*distance));
                }
            },
        );
        // SAFETY: the loop has written that many. `collect` would not be inlined, and so not be vectorized.
        unsafe { values.set_len(distances.len()) };
        return Buffer::from_vec::<T>(values);
    };
    Buffer::from_vec(offsets.iter().map(|offset| value(distances[*offset as usize])).collect())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::Int64Array;
    use arrow::compute::{cast, take};

    use super::*;

    #[test]
    fn a_narrow_column_gives_back_its_values() {
        let offsets = UInt32Array::from(vec![0, 2, 3]);
        for data_type in [DataType::Int32, DataType::Int64, DataType::Decimal128(30, 0)] {
            for least in [i64::from(i32::MIN), -3, i64::from(i32::MAX) - 65_535] {
                for span in [0, 255, 256, 65_535] {
                    let values: ArrayRef =
                        Arc::new(Int64Array::from(vec![Some(least + span), None, None, Some(least)]));
                    for values in [values.clone(), values.slice(1, 2)] {
                        let values = cast(&values, &data_type).unwrap();
                        assert_eq!(&NarrowColumn::of(&values).unwrap().read(None).unwrap(), &values);
                    }
                    let values = cast(&values, &data_type).unwrap();
                    let picked = NarrowColumn::of(&values).unwrap().read(Some(&offsets)).unwrap();
                    assert_eq!(&picked, &take(&values, &offsets, None).unwrap());
                }
            }
        }
        let far_apart: ArrayRef = Arc::new(Int64Array::from(vec![i64::MIN, i64::MAX]));
        assert!(NarrowColumn::of(&far_apart).is_none());
    }
}
