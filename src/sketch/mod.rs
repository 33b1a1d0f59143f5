//! Apache DataSketches as bytes, in the forms that its Java, C++ and Python libraries read and write.
//!
//! A [`Builder`] takes values and other sketches. The rest of this module reads finished ones.

mod builder;

use datasketches::common::NonNanFloat;
use datasketches::hll::{HllSketch, HllType};
use datasketches::quantiles::{QuantilesDeserializer, QuantilesSketch};
use datasketches::theta::CompactThetaSketch;

pub use self::builder::{Builder, Item};
use crate::error::{Error, Result, bail, invalid};

/// Druid's names for the bits in each of an HLL sketch's registers. The first is the usual one.
const HLL_TYPES: [(&str, HllType); 3] =
    [("HLL_4", HllType::Hll4), ("HLL_6", HllType::Hll6), ("HLL_8", HllType::Hll8)];

pub type Quantiles = QuantilesSketch<NonNanFloat<f64>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// Counts distinct values.
    Hll,
    /// The same in more bytes, but it can also be intersected.
    Theta,
    /// The classic sketch of doubles, which Druid stores.
    Quantiles,
}

impl Family {
    /// The aggregate that makes one.
    pub fn aggregate(self) -> &'static str {
        match self {
            Self::Hll => "ds_hll",
            Self::Theta => "ds_theta",
            Self::Quantiles => "ds_quantiles_sketch",
        }
    }

    fn title(self) -> &'static str {
        match self {
            Self::Hll => "an HLL sketch",
            Self::Theta => "a theta sketch",
            Self::Quantiles => "a classic quantiles sketch of doubles",
        }
    }
}

/// What a sketch is made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SketchConfig {
    pub family: Family,
    /// The logarithm of its size. With none, it has the usual size, or that of the sketches that it merges.
    lg_size: Option<u8>,
    hll_type: (&'static str, HllType),
}

impl SketchConfig {
    /// `size` is Druid's `lgK`, `size` or `k`, by the family.
    pub fn new(family: Family, size: Option<i64>, hll_type: Option<&str>) -> Result<Self> {
        let lg_of = |size: i64| {
            u64::try_from(size).ok().filter(|it| it.is_power_of_two()).map(|it| it.ilog2().into())
        };
        let (lg_size, range, rule) = match family {
            Family::Hll => (size.map(Some), 4..=21, "lgK must be from 4 to 21"),
            Family::Theta => (size.map(lg_of), 4..=26, "size must be a power of two from 16 to 67108864"),
            Family::Quantiles => (size.map(lg_of), 1..=15, "k must be a power of two from 2 to 32768"),
        };
        let checked =
            |lg: Option<i64>| lg.filter(|lg| range.contains(lg)).ok_or_else(|| invalid!("a sketch's {rule}"));
        let name = hll_type.unwrap_or(HLL_TYPES[0].0);
        let Some(hll_type) = HLL_TYPES.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name)) else {
            bail!("'{name}' is not HLL_4, HLL_6 or HLL_8");
        };
        Ok(Self { family, lg_size: lg_size.map(checked).transpose()?.map(|lg| lg as u8), hll_type })
    }

    pub fn hll_type_name(self) -> &'static str {
        self.hll_type.0
    }
}

pub enum Sketch {
    Hll(HllSketch),
    Theta(CompactThetaSketch),
    Quantiles(Quantiles),
}

impl Sketch {
    /// `None` if the bytes are no sketch.
    pub fn read(bytes: &[u8]) -> Option<Self> {
        // Every sketch has the number of its family in its third byte.
        match bytes.get(2)? {
            3 => CompactThetaSketch::deserialize(bytes).ok().map(Self::Theta),
            7 => HllSketch::deserialize(bytes).ok().map(Self::Hll),
            8 => {
                Quantiles::deserialize_with(bytes, QuantilesDeserializer::doubles()).ok().map(Self::Quantiles)
            }
            _ => None,
        }
    }

    fn family(&self) -> Family {
        match self {
            Self::Hll(_) => Family::Hll,
            Self::Theta(_) => Family::Theta,
            Self::Quantiles(_) => Family::Quantiles,
        }
    }
}

/// Whether the bytes start as an HLL or a theta sketch does. Random ones do so once in a billion times, and
/// identifiers and hashes are left out by their length.
fn has_sketch_header(bytes: &[u8]) -> bool {
    // The length of the header, the version and the family. Then lgK and the mode, or the hash of the seed.
    let is_hll = matches!(bytes, [2 | 3 | 10, 1, 7, 4..=21, _, _, _, 0..=10, ..]);
    let is_theta = matches!(bytes, [1..=3, 3 | 4, 3, _, _, _, 0xcc, 0x93, ..]);
    bytes.len() > 32 && (is_hll || is_theta)
}

pub fn hll(bytes: &[u8]) -> Result<HllSketch> {
    match Sketch::read(bytes) {
        Some(Sketch::Hll(sketch)) => Ok(sketch),
        other => Err(not_a(Family::Hll, other.as_ref())),
    }
}

pub fn theta(bytes: &[u8]) -> Result<CompactThetaSketch> {
    match Sketch::read(bytes) {
        Some(Sketch::Theta(sketch)) => Ok(sketch),
        other => Err(not_a(Family::Theta, other.as_ref())),
    }
}

pub fn quantiles(bytes: &[u8]) -> Result<Quantiles> {
    match Sketch::read(bytes) {
        Some(Sketch::Quantiles(sketch)) => Ok(sketch),
        other => Err(not_a(Family::Quantiles, other.as_ref())),
    }
}

fn not_a(wanted: Family, found: Option<&Sketch>) -> Error {
    let found =
        found.map_or("no sketch, a damaged one or one of another kind", |sketch| sketch.family().title());
    invalid!("the value is {found}, and this needs {}; {} makes one", wanted.title(), wanted.aggregate())
}

impl From<datasketches::error::Error> for Error {
    fn from(cause: datasketches::error::Error) -> Self {
        invalid!("{}", cause.message())
    }
}
