//! DataFusion reserves memory for a collected value, but not for the copies that it makes to merge the
//! threads' parts and to give the result. So each byte that it asks for is reserved three times.

use std::fmt;
use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryLimit, MemoryPool, MemoryReservation};

use crate::memory::Memory;

const COPIES: usize = 3;

#[derive(Debug)]
pub struct TripleCountingPool(pub Arc<Memory>);

impl MemoryPool for TripleCountingPool {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.0.grow(reservation, additional * COPIES);
    }

    fn shrink(&self, reservation: &MemoryReservation, freed: usize) {
        self.0.shrink(reservation, freed * COPIES);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        self.0.try_grow(reservation, additional * COPIES)
    }

    fn reserved(&self) -> usize {
        self.0.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.0.memory_limit()
    }
}

impl fmt::Display for TripleCountingPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
