//! Builds a sketch from values, from other sketches, or from both.

use datasketches::common::NonNanFloat;
use datasketches::hash::value::{canonical_float, raw_bytes};
use datasketches::hll::{HllType, HllUnion};
use datasketches::theta::{ThetaSketch, ThetaSketchBuilder, ThetaUnion, ThetaUnionBuilder};

use super::{Family, Quantiles, Sketch, SketchConfig, has_sketch_header, not_a};
use crate::error::{Result, invalid};

/// Druid's usual sizes.
const HLL_LG_K: u8 = 12;
const THETA_LG_SIZE: u8 = 14;
const QUANTILES_LG_K: u8 = 7;

/// The library builds no smaller theta sketch.
const MIN_THETA_LG_SIZE: u8 = 5;

/// A value, in the forms that DataSketches' other libraries hash.
#[derive(Clone, Copy)]
pub enum Item<'a> {
    Integer(i64),
    Double(f64),
    /// Text is its UTF-8.
    Bytes(&'a [u8]),
}

#[derive(Debug)]
pub struct Builder {
    config: SketchConfig,
    /// `None` until the first value or sketch, which may decide its size.
    state: Option<State>,
}

#[derive(Debug)]
enum State {
    Hll(HllUnion),
    /// The values so far, and the sketches so far.
    Theta(Box<(ThetaSketch, ThetaUnion)>),
    Quantiles(Quantiles),
}

impl Builder {
    pub fn new(config: SketchConfig) -> Self {
        Self { config, state: None }
    }

    /// `first` is the sketch that it starts with, if it does.
    fn state(&mut self, first: Option<&Sketch>) -> Result<&mut State> {
        let SketchConfig { family, lg_size, .. } = self.config;
        let state = match self.state.take() {
            Some(state) => state,
            None => State::new(family, lg_size.or(first.map(lg_size_to_keep)))?,
        };
        Ok(self.state.insert(state))
    }

    /// As in the other libraries, empty bytes are no value, and a quantiles sketch passes over NaN.
    pub fn add(&mut self, item: Item<'_>) -> Result<()> {
        match (self.state(None)?, item) {
            (_, Item::Bytes([])) => {}
            (State::Hll(union), Item::Integer(number)) => union.update_value(number),
            (State::Hll(union), Item::Double(number)) => {
                union.update_value(canonical_float::from_f64(number))
            }
            (State::Hll(union), Item::Bytes(bytes)) => union.update_value(raw_bytes::from_slice(bytes)),
            (State::Theta(both), Item::Integer(number)) => both.0.update(number),
            (State::Theta(both), Item::Double(number)) => both.0.update(canonical_float::from_f64(number)),
            (State::Theta(both), Item::Bytes(bytes)) => both.0.update(raw_bytes::from_slice(bytes)),
            (State::Quantiles(_), Item::Integer(number)) => self.add(Item::Double(number as f64))?,
            (State::Quantiles(sketch), Item::Double(number)) => {
                NonNanFloat::<f64>::new(number).into_iter().for_each(|number| sketch.update(number))
            }
            (State::Quantiles(_), Item::Bytes(_)) => {
                return Err(invalid!("a quantiles sketch takes numbers, and other quantiles sketches"));
            }
        }
        Ok(())
    }

    /// Merges `bytes` if they are a sketch, refuses a damaged one, and adds any other bytes as a value.
    pub fn add_binary(&mut self, bytes: &[u8]) -> Result<()> {
        match Sketch::read(bytes) {
            Some(sketch) => self.merge_sketch(&sketch),
            None if self.config.family == Family::Quantiles || has_sketch_header(bytes) => {
                Err(not_a(self.config.family, None))
            }
            None => self.add(Item::Bytes(bytes)),
        }
    }

    /// Refuses bytes that are no sketch of its family.
    pub fn merge(&mut self, bytes: &[u8]) -> Result<()> {
        self.merge_sketch(&Sketch::read(bytes).ok_or_else(|| not_a(self.config.family, None))?)
    }

    fn merge_sketch(&mut self, sketch: &Sketch) -> Result<()> {
        let family = self.config.family;
        let is_empty = match sketch {
            _ if sketch.family() != family => return Err(not_a(family, Some(sketch))),
            Sketch::Hll(sketch) => sketch.is_empty(),
            Sketch::Theta(sketch) => sketch.is_empty(),
            Sketch::Quantiles(sketch) => sketch.is_empty(),
        };
        // An empty one must not decide the size.
        if is_empty {
            return Ok(());
        }
        match (self.state(Some(sketch))?, sketch) {
            (State::Hll(union), Sketch::Hll(other)) => union.update(other),
            (State::Theta(both), Sketch::Theta(other)) => both.1.update(other)?,
            (State::Quantiles(own), Sketch::Quantiles(other)) => own.merge(other),
            _ => return Err(not_a(family, Some(sketch))),
        }
        Ok(())
    }

    /// The sketch so far. More may be added afterwards.
    pub fn bytes(&mut self) -> Result<Vec<u8>> {
        let (_, hll_type) = self.config.hll_type;
        Ok(match self.state(None)? {
            State::Hll(union) => {
                // A sketch that was never merged has an estimate which depends on the order of its values.
                // Merged with itself it has one that does not, so a query gives the same on every run.
                union.update(&union.to_sketch(HllType::Hll8));
                union.serialize(hll_type)
            }
            State::Theta(both) => {
                both.1.update(&both.0)?;
                both.1.serialize(true)
            }
            State::Quantiles(sketch) => sketch.serialize(),
        })
    }

    /// About how much memory it holds.
    pub fn size(&self) -> usize {
        size_of::<Self>()
            + self.state.as_ref().map_or(0, |state| match state {
                State::Hll(union) => union.estimated_size(),
                State::Theta(both) => both.0.estimated_size() + both.1.estimated_size(),
                State::Quantiles(sketch) => sketch.estimated_size(),
            })
    }
}

impl State {
    fn new(family: Family, lg_size: Option<u8>) -> Result<Self> {
        Ok(match family {
            Family::Hll => Self::Hll(HllUnion::new(lg_size.unwrap_or(HLL_LG_K))?),
            Family::Theta => {
                let lg_size = lg_size.unwrap_or(THETA_LG_SIZE).max(MIN_THETA_LG_SIZE);
                let values = ThetaSketchBuilder::default().lg_k(lg_size).build()?;
                Self::Theta(Box::new((values, ThetaUnionBuilder::default().lg_k(lg_size).build()?)))
            }
            // Its errors are random, and a fixed seed makes them the same for the same input.
            Family::Quantiles => {
                Self::Quantiles(Quantiles::new(1 << lg_size.unwrap_or(QUANTILES_LG_K))?.with_random_seed(0))
            }
        })
    }
}

/// The size at which a merge loses none of the precision of `sketch`.
fn lg_size_to_keep(sketch: &Sketch) -> u8 {
    match sketch {
        Sketch::Hll(sketch) => sketch.lg_config_k(),
        // Its bytes do not say what size it was made with.
        Sketch::Theta(sketch) => {
            THETA_LG_SIZE.max(sketch.num_retained().next_power_of_two().ilog2().min(26) as u8)
        }
        Sketch::Quantiles(sketch) => sketch.k().ilog2() as u8,
    }
}
