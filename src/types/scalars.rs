//! Reads one value as a boolean, a number or a time, by the converter's options.

use std::borrow::Cow;

use super::converter::{Converter, Fractions, Notation};
use super::spelling::Ambiguous;
use super::{date, number, serial};
use crate::error::{Result, invalid};
use crate::time::Instant;

/// One value, whose type is its own and not yet its column's.
#[derive(Clone, Copy, Debug)]
pub enum Scalar<'a> {
    Bool(bool),
    Long(i64),
    Double(f64),
    /// A JSON number, with every digit that it was written with.
    Digits(&'a str),
    /// With no space around it.
    Text(&'a str),
}

/// Each of these gives `None` for a value that does not fit, and an error for text that can be read in two ways.
impl Converter<'_> {
    pub fn whole(&self, value: Scalar<'_>) -> Result<Option<i128>> {
        let cuts = match value {
            Scalar::Long(number) => return Ok(Some(number.into())),
            Scalar::Text(text) | Scalar::Digits(text) if let Ok(number) = text.parse::<i64>() => {
                return Ok(Some(number.into()));
            }
            Scalar::Text(_) => self.fractions == Fractions::CutNumbersAndText,
            _ => self.fractions != Fractions::Refuse,
        };
        if let Scalar::Double(number) = value {
            let fits = number.abs() < i64::MAX as f64 && (cuts || number.fract() == 0.0);
            return Ok(fits.then_some(number as i128));
        }
        let excess = if cuts { ExcessDigits::Cut } else { ExcessDigits::Refuse };
        Ok(self.plain_number(value)?.and_then(|plain| scaled(&plain, 0, excess)))
    }

    /// The value times ten to the `scale`, rounded.
    pub(super) fn decimal(&self, value: Scalar<'_>, precision: u8, scale: i8) -> Result<Option<i128>> {
        let rounded = self.plain_number(value)?.and_then(|plain| scaled(&plain, scale, ExcessDigits::Round));
        Ok(rounded.filter(|number| number.unsigned_abs() < 10u128.pow(precision.into())))
    }

    pub fn double(&self, value: Scalar<'_>) -> Result<Option<f64>> {
        Ok(match (value, self.notation) {
            (Scalar::Double(number), _) => Some(number),
            (Scalar::Long(number), _) => Some(number as f64),
            (Scalar::Text(text), Notation::Local(_)) if number::is_special(text) => text.parse().ok(),
            (Scalar::Text(text), Notation::Plain) if !text.contains(char::is_numeric) => text.parse().ok(),
            _ => {
                let number = self.plain_number(value)?.and_then(|plain| plain.parse::<f64>().ok());
                number.filter(|number| number.is_finite() || self.overflows_to_infinity)
            }
        })
    }

    pub fn float(&self, value: Scalar<'_>) -> Result<Option<f32>> {
        let fits = |wide: &f64| self.overflows_to_infinity || (*wide as f32).is_finite() || !wide.is_finite();
        Ok(self.double(value)?.filter(fits).map(|wide| wide as f32))
    }

    /// With `is_zoned`, text that names no zone is in the column's; otherwise it is in UTC.
    pub(super) fn time(&self, text: &str, is_zoned: bool) -> Result<Option<Instant>> {
        let Notation::Local(spelling) = self.notation else {
            return Ok(date::read_iso(text, None).map(|moment| moment.instant));
        };
        let zone = spelling.timezone.filter(|_| is_zoned);
        if spelling.formats.reads_serials
            && let Some(days) = number::read(text).choose(spelling.decimal_comma).ok().flatten()
        {
            let clock = days.parse().ok().and_then(serial::to_instant);
            let in_zone = |zone| Instant::from_local(clock?.to_utc()?.naive_utc(), zone);
            return Ok(zone.map_or(clock, in_zone));
        }
        if let Some(format) = &spelling.date_format {
            return Ok(format.parse(text, zone).or_else(|| Some(date::read_iso(text, zone)?.instant)));
        }
        let moment = spelling.formats.read(text, zone).choose(spelling.day_first).map_err(|Ambiguous| {
            invalid!("the date '{text}' is ambiguous: the day or the month may come first; give the option date_format = 'dd/MM/yyyy' or 'MM/dd/yyyy'")
        })?;
        Ok(moment.map(|moment| moment.instant))
    }

    /// The value as digits, with a decimal point and an exponent at most.
    fn plain_number<'t>(&self, value: Scalar<'t>) -> Result<Option<Cow<'t, str>>> {
        Ok(match (value, self.notation) {
            (Scalar::Bool(value), _) => self.booleans_are_numbers.then_some(if value { "1" } else { "0" }.into()),
            (Scalar::Long(number), _) => Some(number.to_string().into()),
            (Scalar::Double(number), _) => number.is_finite().then(|| number.to_string().into()),
            (Scalar::Digits(digits), _) => Some(digits.into()),
            (Scalar::Text(text), Notation::Local(spelling)) => {
                number::read(text).choose(spelling.decimal_comma).map_err(|Ambiguous| {
                    invalid!("'{text}' is one number with a decimal point and another with a decimal comma; give the option decimal_separator = '.' or ','")
                })?
            }
            (Scalar::Text(text), _) => number::read(text).first.filter(|plain| plain == text),
        })
    }
}

pub(super) fn boolean(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
    if is_any(["true", "1", "t", "yes", "y"]) {
        Some(true)
    } else {
        is_any(["false", "0", "f", "no", "n"]).then_some(false)
    }
}

/// What becomes of the digits for which a type has no room.
#[derive(Clone, Copy)]
enum ExcessDigits {
    Refuse,
    Round,
    Cut,
}

/// A number in plain notation, times ten to the `scale`.
fn scaled(plain: &str, scale: i8, excess: ExcessDigits) -> Option<i128> {
    let (mantissa, exponent) = plain.split_once(['e', 'E']).unwrap_or((plain, "0"));
    let unsigned = mantissa.trim_start_matches(['-', '+']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let kept = whole.len() as isize + isize::from(exponent.parse::<i16>().ok()?) + isize::from(scale);
    let mut digits = whole.bytes().chain(fraction.bytes()).map(|digit| i128::from(digit - b'0'));
    let value = (0..kept)
        .try_fold(0i128, |value, _| value.checked_mul(10)?.checked_add(digits.next().unwrap_or(0)))?;
    let rounded = match excess {
        ExcessDigits::Round => value.checked_add((kept >= 0 && digits.next() >= Some(5)).into())?,
        ExcessDigits::Cut => value,
        ExcessDigits::Refuse => digits.all(|digit| digit == 0).then_some(value)?,
    };
    Some(if mantissa.starts_with('-') { -rounded } else { rounded })
}
