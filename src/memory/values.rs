//! Nothing can spill one value, so one that is too large is refused.

use indicatif::HumanBytes;

use crate::error::{Result, bail};

/// Arrow numbers the bytes of a column in 32 bits.
const MAX_VALUE_BYTES: usize = 1 << 30;
const MAX_BATCH_BYTES: usize = i32::MAX as usize;

/// A lower memory limit counts as this one, which is the lowest that the process is held to.
const MIN_MEMORY_LIMIT: usize = 512 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ValueLimits {
    pub value_bytes: usize,
    batch_bytes: usize,
}

impl ValueLimits {
    pub fn under(memory_limit: usize) -> Self {
        let limit = memory_limit.max(MIN_MEMORY_LIMIT);
        Self { value_bytes: MAX_VALUE_BYTES.min(limit / 8), batch_bytes: MAX_BATCH_BYTES.min(limit / 2) }
    }

    /// `maker` names what would make the value.
    pub fn check_value(self, maker: &str, bytes: u128) -> Result<()> {
        if bytes > self.value_bytes as u128 {
            let advice = match bytes <= MAX_VALUE_BYTES as u128 {
                true => "a --memory-limit of eight times its size allows it",
                false => "no memory limit allows more than 1 GiB, so make it shorter",
            };
            let limit = shown(self.value_bytes as u128);
            bail!(
                "{maker} would make one value of {}, which is over the limit of {limit}; {advice}",
                shown(bytes)
            );
        }
        Ok(())
    }

    pub fn check_batch(self, maker: &str, bytes: u128, rows: usize) -> Result<()> {
        if bytes > self.batch_bytes as u128 {
            bail!(
                "{maker} would make {} for one batch of {rows} rows; raise --memory-limit, or SET datafusion.execution.batch_size lower",
                shown(bytes)
            );
        }
        Ok(())
    }
}

fn shown(bytes: u128) -> HumanBytes {
    HumanBytes(bytes.min(u64::MAX.into()) as u64)
}
