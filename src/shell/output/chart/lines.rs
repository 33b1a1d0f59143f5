//! The axes of a line chart, and its points, thinned to as many as can be seen.

use super::series::{Cell, SeriesSet};
use crate::error::{Result, bail};

pub struct Lines {
    pub x: Axis,
    pub y: Axis,
}

pub struct Axis {
    pub low: f64,
    pub high: f64,
    /// As the result prints them.
    pub low_text: String,
    pub high_text: String,
}

/// The lowest and the highest point of a series in one narrow slice of the chart. With both, no spike is lost.
#[derive(Clone, Copy)]
pub struct Slice {
    pub lowest: (f64, f64),
    pub highest: (f64, f64),
}

impl Lines {
    /// A row is a point only if both of its numbers are finite.
    pub fn measure(series: &SeriesSet<'_>) -> Result<Self> {
        let mut lines = Self { x: Axis::empty(), y: Axis::empty() };
        series.for_each_point(|point| {
            if let Some((x, y)) = point.label.number().zip(point.value.number()) {
                lines.x.include(x, point.label)?;
                lines.y.include(y, point.value)?;
            }
            Ok(())
        })?;
        if lines.x.low > lines.x.high {
            bail!("the last result has no point to draw");
        }
        Ok(lines)
    }

    /// For each series, `count` slices from left to right.
    pub fn slices(&self, series: &SeriesSet<'_>, count: usize) -> Result<Vec<Vec<Option<Slice>>>> {
        let mut slices = vec![vec![None; count]; series.names.len()];
        series.for_each_point(|point| {
            let Some((x, y)) = point.label.number().zip(point.value.number()) else { return Ok(()) };
            let place = &mut slices[point.series][self.x.step_of(x, count)];
            let slice = place.get_or_insert(Slice { lowest: (x, y), highest: (x, y) });
            if y < slice.lowest.1 {
                slice.lowest = (x, y);
            }
            if y > slice.highest.1 {
                slice.highest = (x, y);
            }
            Ok(())
        })?;
        Ok(slices)
    }
}

impl Axis {
    fn empty() -> Self {
        Self {
            low: f64::INFINITY,
            high: f64::NEG_INFINITY,
            low_text: String::new(),
            high_text: String::new(),
        }
    }

    fn include(&mut self, number: f64, cell: Cell<'_>) -> Result<()> {
        if number < self.low {
            self.low = number;
            self.low_text = cell.text()?;
        }
        if number > self.high {
            self.high = number;
            self.high_text = cell.text()?;
        }
        Ok(())
    }

    /// The nearest of `steps` even steps along the axis. On an axis with one value that is the first.
    pub fn step_of(&self, number: f64, steps: usize) -> usize {
        let share = (number - self.low) / (self.high - self.low);
        ((share * (steps - 1) as f64).round() as usize).min(steps - 1)
    }
}
