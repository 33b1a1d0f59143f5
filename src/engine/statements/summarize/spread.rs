//! The standard deviation and the quantiles of a stream of numbers, in bounded memory.
//!
//! The deviation is exact, by Welford's method. The quantiles come from a reservoir sample, which holds
//! every number until it is full.

use std::hash::BuildHasher;

use datafusion::common::hash_utils::QualityRandomState;

pub struct Spread {
    count: u64,
    mean: f64,
    /// The sum of the squared distances from the mean.
    squares: f64,
    sample: Vec<f64>,
    capacity: usize,
    /// Stands in for a random generator, so that the same rows give the same answer.
    hasher: QualityRandomState,
}

impl Spread {
    pub fn new(capacity: usize) -> Self {
        let hasher = QualityRandomState::with_seed(0);
        Self { count: 0, mean: 0.0, squares: 0.0, sample: Vec::new(), capacity, hasher }
    }

    pub fn add(&mut self, number: f64) {
        self.count += 1;
        let distance = number - self.mean;
        self.mean += distance / self.count as f64;
        self.squares += distance * (number - self.mean);

        // NaN is the greatest number, whatever its sign.
        let number = if number.is_nan() { f64::NAN } else { number };
        if self.sample.len() < self.capacity {
            return self.sample.push(number);
        }
        let place = self.hasher.hash_one(self.count) % self.count;
        if let Some(kept) = self.sample.get_mut(place as usize) {
            *kept = number;
        }
    }

    /// Must come between the last number and [`Self::quantile`].
    pub fn finish(&mut self) {
        self.sample.sort_unstable_by(f64::total_cmp);
    }

    /// That of a sample, as `stddev` gives it.
    pub fn deviation(&self) -> Option<f64> {
        (self.count > 1).then(|| (self.squares / (self.count - 1) as f64).sqrt())
    }

    /// Interpolates between two neighbours, as `percentile_cont` does.
    pub fn quantile(&self, fraction: f64) -> Option<f64> {
        let rank = fraction * self.sample.len().checked_sub(1)? as f64;
        let below = self.sample[rank.floor() as usize];
        let above = self.sample[rank.ceil() as usize];
        Some(if below == above { below } else { below * (1.0 - rank.fract()) + above * rank.fract() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sample_of_a_sorted_stream_is_even() {
        let mut spread = Spread::new(100_000);
        (0..1_000_000).for_each(|number| spread.add(number.into()));
        spread.finish();
        for fraction in [0.25, 0.5, 0.75] {
            let found = spread.quantile(fraction).unwrap() / 1e6;
            assert!((found - fraction).abs() < 0.005, "{found}");
        }
    }
}
