//! Decimal numbers, from their bytes and from their digits, without rounding.

use crate::fault::{Outcome, fault};

/// The only key of an object that holds a decimal's bytes, where they cannot be printed as a number.
pub(crate) const UNSCALED: &str = "unscaledBytes";
pub(crate) const NO_NUMBER: &str = "a decimal must be a number, such as 19.99 or \"19.99\"";
/// So many digits always fit an `i128`.
pub(crate) const DIGITS_MAX: u32 = 38;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Decimal {
    pub(crate) precision: u32,
    pub(crate) scale: u32,
}

impl Decimal {
    /// Holds every `i64`.
    pub(crate) const LONG: Decimal = Decimal { precision: 19, scale: 0 };

    /// Of big-endian bytes. `None` if there are none, or more digits than `parse` takes.
    pub(crate) fn unscaled(self, bytes: &[u8]) -> Option<i128> {
        let (first, rest) = bytes.split_first()?;
        let append = |high: i128, &byte| Some(high.checked_mul(256)? | i128::from(byte));
        let unscaled = rest.iter().try_fold(first.cast_signed().into(), append)?;
        Some(unscaled).filter(|it| it.unsigned_abs() < 10u128.pow(self.precision.min(DIGITS_MAX)))
    }

    /// As a JSON number, where `unscaled` gives one.
    pub(crate) fn print(self, bytes: &[u8]) -> Option<String> {
        let unscaled = self.unscaled(bytes)?;
        let size = unscaled.unsigned_abs();
        Some(match self.scale {
            0 => unscaled.to_string(),
            scale @ ..=DIGITS_MAX => {
                let sign = if unscaled < 0 { "-" } else { "" };
                let one = 10u128.pow(scale);
                format!("{sign}{}.{:0width$}", size / one, size % one, width = scale as usize)
            }
            scale => format!("{unscaled}e-{scale}"),
        })
    }

    /// The unscaled value of a number's text.
    pub(crate) fn parse(self, text: &str) -> Outcome<i128> {
        let Decimal { precision, scale } = self;
        let no_number = || fault(NO_NUMBER);
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent: i64 = exponent.parse().map_err(|_| no_number())?;
        let (sign, mantissa) = mantissa.strip_prefix('-').map_or((1, mantissa), |it| (-1, it));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
        if [whole, fraction].iter().any(|it| it.is_empty() || !it.bytes().all(|byte| byte.is_ascii_digit())) {
            return Err(no_number());
        }
        let all = [whole, fraction].concat();
        let leading = all.trim_end_matches('0');
        let digits = leading.trim_start_matches('0');
        let zeros = i128::from(exponent) + i128::from(scale) + whole.len() as i128 - leading.len() as i128;
        let length = digits.len() as i128 + zeros;
        if digits.is_empty() {
            Ok(0)
        } else if zeros < 0 {
            Err(fault(format!("it has more digits after the point than the decimal's scale of {scale}")))
        } else if length > precision.into() {
            Err(fault(format!("with {scale} after the point, it has more digits than the precision of {precision}")))
        } else if length > DIGITS_MAX.into() {
            Err(fault(format!("it has more digits than the limit of {DIGITS_MAX}: write {{\"{UNSCALED}\": BYTES}}")))
        } else {
            Ok(sign * digits.parse::<i128>().map_err(|_| no_number())? * 10i128.pow(zeros as u32))
        }
    }
}
