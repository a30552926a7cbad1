//! Numbers as people read them.

/// A count with commas between its thousands.
pub fn grouped(count: u64) -> String {
    group(&count.to_string())
}

/// A number with commas between its thousands, and this many decimal places.
pub fn decimal(value: f64, places: usize) -> String {
    group(&format!("{value:.places$}"))
}

/// A number with two decimal places, or more where three significant digits need them.
pub fn significant(value: f64) -> String {
    let leading_zeros = if value.is_normal() {
        -value.abs().log10().floor()
    } else {
        0.0
    };
    decimal(value, (leading_zeros + 2.0).clamp(2.0, 9.0) as usize)
}

/// A share from 0 to 1, such as `12.50%`.
pub fn percent(share: f64) -> String {
    decimal(share * 100.0, 2) + "%"
}

/// Seconds in the unit that suits them, such as `1.500 ms`.
pub fn time(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (size, unit) = units
        .into_iter()
        .find(|&(size, _)| seconds >= size)
        .unwrap_or((1e-9, "ns"));
    format!("{} {unit}", decimal(seconds / size, 3))
}

fn group(number: &str) -> String {
    let mut text = number.to_owned();
    let first_digit = usize::from(number.starts_with('-'));
    let mut end = number.find('.').unwrap_or(number.len());
    while end > first_digit + 3 {
        end -= 3;
        text.insert(end, ',');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_digits_and_small_ones_stay_visible() {
        assert_eq!(
            [0, 999, 1000, u64::MAX].map(grouped),
            ["0", "999", "1,000", "18,446,744,073,709,551,615"]
        );
        assert_eq!(
            [-123.0, -1234.56].map(|value| decimal(value, 1)),
            ["-123.0", "-1,234.6"]
        );
        assert_eq!(
            [0.0, 0.000_123_4, 0.5, 1234.567].map(significant),
            ["0.00", "0.000123", "0.500", "1,234.57"]
        );
    }
}
