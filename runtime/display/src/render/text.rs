//! Numbers, sizes and indices as text.

use crate::summary::ExactNumber;

/// `1234567` as `1,234,567`.
pub fn count(count: usize) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

/// `part` of `whole`, never rounded to none or all unless it is.
pub fn percent(part: usize, whole: usize) -> String {
    match 100.0 * part as f64 / whole as f64 {
        share if part > 0 && share < 0.1 => "&lt;0.1%".to_owned(),
        share if part < whole && share > 99.9 => "&gt;99.9%".to_owned(),
        share => format!("{}%", rounded(share, 3)),
    }
}

pub fn bytes(bytes: usize) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB"];
    let power = (bytes.max(1).ilog(1024) as usize).min(units.len() - 1);
    format!("{} {}", rounded(bytes as f64 / 1024_f64.powi(power as i32), 3), units[power])
}

pub fn bracketed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    format!("[{}]", items.join(", "))
}

/// A selection as a Python subscript, such as `[2, :, :]`.
pub fn subscript(selection: &[Option<usize>]) -> String {
    bracketed(selection.iter().map(|at| at.map_or(":".to_owned(), |at| at.to_string())))
}

/// The index of a flat position.
pub fn index(mut position: usize, shape: &[usize]) -> String {
    let mut index = vec![0; shape.len()];
    for (at, &size) in index.iter_mut().zip(shape).rev() {
        (*at, position) = (position % size.max(1), position / size.max(1));
    }
    bracketed(index)
}

/// The shortest text that reads back as the same number.
pub fn exact(number: ExactNumber) -> String {
    match number {
        ExactNumber::Bool(value) => if value { "True" } else { "False" }.to_owned(),
        ExactNumber::Integer(value) => value.to_string(),
        ExactNumber::Single(value) => format!("{value:?}"),
        ExactNumber::Double(value) => format!("{value:?}"),
        ExactNumber::Complex([re, im]) => format!("{re:?}{im:+?}j"),
    }
}

/// The power of ten of a finite value's first digit.
pub fn exponent(value: f64) -> i32 {
    if value == 0.0 { 0 } else { value.abs().log10().floor() as i32 }
}

/// Significant digits that give `value` at least `digits`, and as many of `spread`.
pub fn digits_to_resolve(value: f64, spread: f64, digits: usize) -> usize {
    let extra = if spread > 0.0 && spread.is_finite() && value != 0.0 {
        (exponent(value) - exponent(spread)).max(0)
    } else {
        0
    };
    (digits + extra as usize).min(17)
}

/// A finite value to `digits` significant digits, without trailing zeros.
pub fn rounded(value: f64, digits: usize) -> String {
    let trim = |text: &str| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    let power = exponent(value);
    if (-4..6.max(digits as i32)).contains(&power) {
        let decimals = (digits as i32 - 1 - power).max(0) as usize;
        // Adding zero drops the sign of a negative zero.
        return trim(&format!("{:.decimals$}", value + 0.0));
    }
    let text = format!("{value:.*e}", digits - 1);
    text.split_once('e').map_or(text.clone(), |(front, power)| format!("{}e{power}", trim(front)))
}

/// `origin + offset`, precise enough to tell apart values that are `spread` apart.
pub fn measured(origin: i128, offset: f64, spread: f64, digits: usize) -> String {
    if origin == 0 {
        return rounded(offset, digits_to_resolve(offset, spread, digits));
    }
    let tenths = origin * 10 + (offset * 10.0).round() as i128;
    match (tenths / 10, (tenths % 10).abs()) {
        (whole, 0) => whole.to_string(),
        (whole, tenth) => format!("{whole}.{tenth}"),
    }
}

/// Labels for the two ends of an axis.
pub fn ends(origin: i128, range: [f64; 2]) -> [String; 2] {
    range.map(|end| measured(origin, end, range[1] - range[0], 3))
}
