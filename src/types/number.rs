//! Numbers as people write them: `1234.5`, `1,234.5`, `1.234,5`, `1 234,5`.

use std::borrow::Cow;

use super::spelling::Readings;

/// The number in plain notation: first if the point is the decimal separator, second if the comma is.
pub fn read(text: &str) -> Readings<Cow<'_, str>> {
    if !text.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '-' | '+' | '.' | ',' | '−')) {
        return Readings { first: None, second: None };
    }
    Readings { first: plain(text, '.', ','), second: plain(text, ',', '.') }
}

pub fn is_plain_integer(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit())
}

/// The words for the floats that are not numbers.
pub fn is_special(text: &str) -> bool {
    matches!(text, "NaN" | "nan" | "inf" | "-inf" | "Inf" | "-Inf" | "Infinity" | "-Infinity")
}

fn plain(text: &str, decimal: char, thousands: char) -> Option<Cow<'_, str>> {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let unsigned = text.strip_prefix(['-', '+', '−']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_at(unsigned.find(['e', 'E']).unwrap_or(unsigned.len()));
    let (whole, fraction) = mantissa.split_once(decimal).unwrap_or((mantissa, ""));
    let is_exponent =
        exponent.is_empty() || is_plain_integer(exponent[1..].strip_prefix('+').unwrap_or(&exponent[1..]));
    if !is_exponent || !is_digits(fraction) || whole.len() + fraction.len() == 0 {
        return None;
    }
    if is_digits(whole) && !text.starts_with('−') && (decimal == '.' || whole.len() == mantissa.len()) {
        return Some(text.into());
    }
    let is_grouping = |c: char| c == thousands || matches!(c, ' ' | '\'' | '\u{a0}' | '\u{202f}' | '’');
    let mut groups = whole.split(is_grouping);
    let leads_groups =
        |first: &str| (1..=3).contains(&first.len()) && is_digits(first) && !first.starts_with('0');
    let is_grouped =
        groups.next().is_some_and(leads_groups) && groups.all(|group| group.len() == 3 && is_digits(group));
    if !is_digits(whole) && !is_grouped {
        return None;
    }
    let sign = if text.starts_with(['-', '−']) { "-" } else { "" };
    let point = if fraction.is_empty() { "" } else { "." };
    Some(format!("{sign}{}{point}{fraction}{exponent}", whole.replace(is_grouping, "")).into())
}

const FLOAT_DIGITS: usize = 7;

/// What a number in plain notation needs of a type.
#[derive(Clone, Copy, Debug, Default)]
pub struct Needs {
    pub whole_digits: usize,
    pub scale: usize,
    /// Without the zeros that end the fraction.
    pub least_scale: usize,
    pub has_fraction: bool,
    pub exceeds_bigint: bool,
    /// It has more digits than a float keeps.
    pub exceeds_float: bool,
    /// A double would give back other digits.
    pub exceeds_double: bool,
}

impl Needs {
    #[inline]
    pub fn of(plain: &str) -> Self {
        // Nearly all numbers are short and whole.
        if plain.len() <= 15 && is_plain_integer(plain) {
            return Self {
                whole_digits: plain.len() - usize::from(plain.starts_with('-')),
                exceeds_float: plain.len() > FLOAT_DIGITS,
                ..Self::default()
            };
        }
        Self::of_any(plain)
    }

    fn of_any(plain: &str) -> Self {
        let unsigned = plain.trim_start_matches(['-', '+']);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, ""));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let shift = if exponent.is_empty() {
            0
        } else {
            exponent.parse::<i16>().map_or(i16::MAX.into(), isize::from)
        };
        let has_fraction = whole.len() < unsigned.len();
        let survives_double = || {
            let digits = |text: &str| text.replace('.', "").trim_matches('0').to_owned();
            let shortest = unsigned
                .parse::<f64>()
                .ok()
                .filter(|value| value.is_finite())
                .map(|value| format!("{value:e}"));
            shortest.is_some_and(|shortest| shortest.split('e').next().map(digits) == Some(digits(mantissa)))
        };
        Self {
            whole_digits: whole.len().saturating_add_signed(shift),
            scale: fraction.len().saturating_add_signed(-shift),
            least_scale: fraction.trim_end_matches('0').len().saturating_add_signed(-shift),
            has_fraction,
            exceeds_bigint: !has_fraction && whole.len() > 18 && plain.parse::<i64>().is_err(),
            exceeds_float: whole.len() + fraction.len() > FLOAT_DIGITS || shift.abs() > 30,
            exceeds_double: (whole.len() + fraction.len() > 15 || shift.abs() > 290) && !survives_double(),
        }
    }

    /// As if `2.0` had been spelt `2`.
    pub fn by_value(self) -> Self {
        let is_huge = self.has_fraction && self.whole_digits > 18;
        Self { scale: self.least_scale, has_fraction: self.least_scale > 0 || is_huge, ..self }
    }

    pub fn merge(&mut self, other: Self) {
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
        self.least_scale = self.least_scale.max(other.least_scale);
        self.has_fraction |= other.has_fraction;
        self.exceeds_bigint |= other.exceeds_bigint;
        self.exceeds_float |= other.exceeds_float;
        self.exceeds_double |= other.exceeds_double;
    }
}

/// Whether text is a number, with a decimal point or a decimal comma.
pub fn is_number(text: &str) -> bool {
    let readings = read(text);
    readings.first.or(readings.second).is_some()
}
