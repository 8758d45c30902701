//! The logical types that matter in JSON. They change neither which payloads are valid nor what is compatible.

use std::f64::consts::LOG10_2;

use serde_json::{Map, Value};

use super::fault::{Outcome, fault};

/// The only key of an object that holds a decimal's bytes, where they cannot be printed as a number.
pub(super) const UNSCALED: &str = "unscaledBytes";
pub(super) const NO_NUMBER: &str = "a decimal must be a number, such as 19.99 or \"19.99\"";
/// So many digits always fit an `i128`.
const DIGITS_MAX: u32 = 38;

#[derive(Clone, Copy)]
pub(super) enum Logical {
    Decimal(Decimal),
    Uuid,
}

#[derive(Clone, Copy)]
pub(super) struct Decimal {
    precision: u32,
    scale: u32,
}

impl Logical {
    /// `None` for an invalid annotation too, which the specification says to ignore.
    pub(super) fn of(object: &Map<String, Value>) -> Option<Logical> {
        let whole = |key| u32::try_from(object.get(key)?.as_u64()?).ok();
        let precision_max = match (object.get("logicalType")?.as_str()?, object.get("type")?.as_str()?) {
            ("uuid", "string") => return Some(Logical::Uuid),
            ("decimal", "bytes") => u32::MAX,
            ("decimal", "fixed") => ((8.0 * f64::from(whole("size")?) - 1.0) * LOG10_2) as u32,
            _ => return None,
        };
        let precision = whole("precision").filter(|it| (1..=precision_max).contains(it))?;
        let scale = if object.contains_key("scale") { whole("scale")? } else { 0 };
        (scale <= precision).then_some(Logical::Decimal(Decimal { precision, scale }))
    }
}

impl Decimal {
    /// As a JSON number. `None` if there are no bytes, or more digits than `parse` takes.
    pub(super) fn print(self, bytes: &[u8]) -> Option<String> {
        let (first, rest) = bytes.split_first()?;
        let append = |high: i128, &byte| Some(high.checked_mul(256)? | i128::from(byte));
        let unscaled = rest.iter().try_fold(first.cast_signed().into(), append)?;
        let size = Some(unscaled.unsigned_abs()).filter(|&it| it < 10u128.pow(self.precision.min(DIGITS_MAX)))?;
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
    pub(super) fn parse(self, text: &str) -> Outcome<i128> {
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

/// Big-endian, in `size` bytes, or else in as few as hold it.
pub(super) fn twos_complement(number: i128, size: Option<usize>) -> Vec<u8> {
    let bits = 129 - (number ^ (number >> 127)).leading_zeros() as usize;
    let mut bytes = number.to_le_bytes().to_vec();
    bytes.resize(size.unwrap_or(bits.div_ceil(8)), (number >> 127) as u8);
    bytes.reverse();
    bytes
}
