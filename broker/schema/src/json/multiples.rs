//! `multipleOf` by decimal digits. boon divides doubles, by which 0.15 is no multiple of 0.05.
//!
//! A format of boon's takes no argument. So the keyword becomes several, which boon applies in order: one for each
//! digit of the divisor's place in a list, and then one that divides.

use std::cell::{Cell, RefCell};
use std::error::Error;
use std::sync::Arc;

use boon::Format;
use serde_json::{Value, json};

pub(super) const DIVIDE: Format = Format { name: "multipleOf", func: divide };
pub(super) const DIGITS: [Format; 10] = [
    Format { name: "0", func: digit::<0> },
    Format { name: "1", func: digit::<1> },
    Format { name: "2", func: digit::<2> },
    Format { name: "3", func: digit::<3> },
    Format { name: "4", func: digit::<4> },
    Format { name: "5", func: digit::<5> },
    Format { name: "6", func: digit::<6> },
    Format { name: "7", func: digit::<7> },
    Format { name: "8", func: digit::<8> },
    Format { name: "9", func: digit::<9> },
];

thread_local! {
    static DIVISORS: RefCell<Arc<[Value]>> = RefCell::default();
    static PLACE: Cell<usize> = const { Cell::new(0) };
}

/// The subschemas that stand for the divisor at this place.
pub(super) fn subschemas(place: usize) -> Vec<Value> {
    let digits = place.to_string();
    let digits = digits.trim_start_matches('0').chars().map(|digit| json!({"format": digit}));
    digits.chain([json!({"format": DIVIDE.name})]).collect()
}

/// Gives the list to the validations that follow on this thread.
pub(super) fn use_divisors(divisors: &Arc<[Value]>) {
    DIVISORS.set(Arc::clone(divisors));
}

fn digit<const DIGIT: usize>(_: &Value) -> Result<(), Box<dyn Error>> {
    PLACE.set(10 * PLACE.get() + DIGIT);
    Ok(())
}

/// The error is the divisor.
fn divide(value: &Value) -> Result<(), Box<dyn Error>> {
    DIVISORS.with_borrow(|divisors| match divisors.get(PLACE.take()) {
        Some(divisor) if value.is_number() && !is_multiple(value, divisor) => Err(divisor.to_string().into()),
        _ => Ok(()),
    })
}

pub(super) fn is_multiple(number: &Value, of: &Value) -> bool {
    let Some(((digits, exponent), (divisor, divisor_exponent))) = decimal(number).zip(decimal(of)) else {
        return false;
    };
    // Fewer than 64 twos or fives divide any divisor, so more tens change nothing.
    let tens = (exponent - divisor_exponent).min(64);
    digits == 0 || (tens >= 0 && divisor > 0 && (0..tens).fold(digits, |rest, _| rest * 10 % divisor) % divisor == 0)
}

/// A number's digits with no zero at their end, and its power of ten. Of a double, the fewest that parse back to it.
fn decimal(number: &Value) -> Option<(u128, i32)> {
    let text = match number.as_number()?.as_i128() {
        Some(integer) => format!("{:e}", integer.unsigned_abs()),
        None => format!("{:e}", number.as_f64()?.abs()),
    };
    let (mantissa, exponent) = text.split_once('e')?;
    let digits = mantissa.replace('.', "");
    Some((digits.parse().ok()?, exponent.parse::<i32>().ok()? + 1 - digits.len() as i32))
}
