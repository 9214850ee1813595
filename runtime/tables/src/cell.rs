//! What one cell of text says, and all that it could be taken for.

use crate::dates::{self, DateOrder};

/// A set of the flags below.
pub type CellForm = u64;

pub const GAP: CellForm = 1;
/// A gap among numbers, and a label among words.
pub const WEAK_GAP: CellForm = 1 << 1;
pub const BOOLEAN: CellForm = 1 << 2;
pub const DATE: CellForm = 1 << 3;
pub const TEXT: CellForm = 1 << 4;
/// Every number has this flag, and may have those after it.
pub const NUMBER: CellForm = 1 << 5;
/// Not written as an integer, under the decimal mark that it was read with.
pub const FRACTION: CellForm = 1 << 6;
/// Digits with a leading zero.
pub const PADDED: CellForm = 1 << 7;
/// An integer that an `f64` may round.
pub const WIDE: CellForm = 1 << 8;
/// A wide integer that does not parse as an `i64` either.
pub const HUGE: CellForm = 1 << 9;
/// A number only if the decimal mark is a point, such as 1.5 or 1,234,567.
pub const POINT: CellForm = 1 << 10;
pub const COMMA: CellForm = 1 << 11;
/// Like 1.234, a number under either mark.
pub const DOUBTFUL_POINT: CellForm = 1 << 12;
pub const DOUBTFUL_COMMA: CellForm = 1 << 13;
/// Has no unit, and is not zero.
pub const BARE: CellForm = 1 << 14;
pub const PERCENT: CellForm = 1 << 15;
/// Each has a flag, in this order, from `PERCENT` up.
const UNITS: [char; 7] = ['%', '$', '€', '£', '¥', '₹', '₩'];
pub const ANY_UNIT: CellForm = ((1 << UNITS.len()) - 1) * PERCENT;
/// The gap `NA`, which is also Namibia and North America.
pub const NA: CellForm = PERCENT << UNITS.len();
/// Text other than two capitals.
pub const NOT_A_CODE: CellForm = 1 << 23;
/// A word such as EMEA, beside which NA is likely a region.
pub const REGION: CellForm = 1 << 24;
/// A code without quotes, or `NA` in them. R quotes all of its words and none of its gaps.
pub const UNLIKE_R: CellForm = 1 << 25;
/// An integer of two or three digits, which needs no separator of thousands.
pub const HUNDREDS: CellForm = 1 << 26;
/// A longer one that has no separator either.
pub const THOUSANDS: CellForm = 1 << 27;
pub const UNITS_DIGIT: CellForm = 1 << 28;
pub const PLAIN_INTEGER: CellForm = HUNDREDS | THOUSANDS | UNITS_DIGIT;
/// Like 3.0, which is how pandas writes the integers of a column that has gaps.
pub const POINT_ZERO: CellForm = 1 << 29;
/// A time of day or a duration, with seconds.
pub const CLOCK: CellForm = 1 << 30;
/// Hours and minutes.
pub const SHORT_CLOCK: CellForm = 1 << 31;
/// A date with an unknown zone, hour or century. It and those after it come with `DATE`.
pub const BAD_DATE: CellForm = 1 << 32;
pub const NOT_DMY: CellForm = 1 << 33;
pub const NOT_MDY: CellForm = 1 << 34;
pub const NOT_YMD: CellForm = 1 << 35;
/// Like 01/02/2024, different days in different orders.
pub const DOUBTFUL_DATE: CellForm = 1 << 36;
/// Like 20240131, which is a number unless its column is known to hold dates.
pub const COMPACT_DATE: CellForm = 1 << 37;
pub const ZONED: CellForm = 1 << 38;
pub const LOCAL: CellForm = 1 << 39;
/// Has nanoseconds.
pub const FINE: CellForm = 1 << 40;
/// Too far from 1970 to be counted in nanoseconds.
pub const FAR: CellForm = 1 << 41;
/// Any date but one like 2009-10, which is also a season or a fiscal year.
pub const NOT_A_SEASON: CellForm = 1 << 42;
pub const CLOCKS: CellForm = CLOCK | SHORT_CLOCK;
pub const WORDS: CellForm = TEXT | DATE | CLOCKS | BOOLEAN;

const GAPS: &[&str] =
    &["NA", "N/A", "n/a", "NaN", "nan", "NAN", "-nan", "NULL", "null", "<NA>", "#N/A", "\\N"];
const WEAK_GAPS: &[&str] = &["?", "none", "na", "n/a", "n.a.", "null", "nan", "nat", "missing"];
const REGIONS: &[&str] = &["EU", "ASIA", "EMEA", "APAC", "LATAM", "APJ", "ANZ"];
const EXACT: u64 = 1 << 53;
const POWERS: [f64; 20] = {
    let mut powers = [1.0; 20];
    let mut at = 1;
    while at < powers.len() {
        powers[at] = powers[at - 1] * 10.0;
        at += 1;
    }
    powers
};

/// The words that mark a missing value.
#[derive(Clone)]
pub struct Gaps {
    pub words: Vec<String>,
    pub usual: bool,
}

pub fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\0' | '\u{feff}'))
}

/// Reads the common case, `-12.5e3`, quickly. It agrees with [`read`] wherever it answers.
#[inline]
pub fn plain(cell: &[u8], mark: u8) -> Option<(f64, CellForm)> {
    let negative = *cell.first()? == b'-';
    let digits = &cell[usize::from(negative)..];
    let mut mantissa = 0u64;
    let mut run = |mut at: usize| {
        while let Some(digit @ 0..=9) = digits.get(at).map(|byte| byte.wrapping_sub(b'0')) {
            mantissa = mantissa.wrapping_mul(10).wrapping_add(digit.into());
            at += 1;
        }
        at
    };
    let whole = run(0);
    let has_mark = digits.get(whole) == Some(&mark);
    let end = if has_mark { run(whole + 1) } else { whole };
    let places = end - whole - usize::from(has_mark);
    if whole == 0 || (whole > 1 && digits[0] == b'0') {
        return None;
    }
    let (sure, doubtful) =
        if mark == b'.' { (POINT, DOUBTFUL_POINT) } else { (COMMA, DOUBTFUL_COMMA) };
    let (value, form) = if end == digits.len() && whole + places < 20 && mantissa <= EXACT {
        // Both operands are exact, so the quotient is correctly rounded.
        let size = mantissa as i64 as f64 / POWERS[places];
        let is_doubtful = places == 3 && whole <= 3 && digits[0] != b'0';
        let form = if has_mark {
            let zero = if places == 1 && digits[end - 1] == b'0' { POINT_ZERO } else { 0 };
            FRACTION | zero | if is_doubtful { doubtful } else { sure }
        } else {
            integer_form(whole)
        };
        (f64::from_bits(size.to_bits() | u64::from(negative) << 63), form)
    } else if has_mark && mark == b'.' {
        (std::str::from_utf8(cell).ok()?.parse().ok()?, FRACTION | POINT)
    } else {
        return None;
    };
    Some((value, NUMBER | form | if value == 0.0 { 0 } else { BARE }))
}

#[inline]
fn integer_form(digits: usize) -> CellForm {
    match digits {
        1 => UNITS_DIGIT,
        2 | 3 => HUNDREDS,
        _ => THOUSANDS,
    }
}

/// What a word of a column that is known to hold booleans says.
pub fn truth(text: &str) -> Option<bool> {
    let among = |words: [&str; 3]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    (among(["yes", "y", "t"]) || among(["no", "n", "f"])).then(|| among(["yes", "y", "t"]))
}

pub fn is_code(text: &str) -> bool {
    text.len() == 2 && text.bytes().all(|byte| byte.is_ascii_uppercase())
}

/// Like the ticket PC 17599, and unlike the amount USD 1500.
pub fn is_serial(text: &str) -> bool {
    let series = text.trim_end_matches(|c: char| c.is_ascii_digit());
    let name = series.trim_end();
    let is_currency = name.len() == 3 && name.bytes().all(|byte| byte.is_ascii_uppercase());
    series.starts_with(|c: char| c.is_ascii_uppercase())
        && text.len() - series.len() >= 3
        && !is_currency
}

/// The value of a trimmed cell, or NaN if it has none. `mark` is the decimal mark in case of doubt.
pub fn read(text: &str, mark: u8, gaps: &Gaps) -> (f64, CellForm) {
    let is = |word: &str| text.eq_ignore_ascii_case(word);
    if text.is_empty() || gaps.words.iter().any(|word| word == text) {
        (f64::NAN, GAP)
    } else if let Some(number) = number(text, mark) {
        number
    } else if gaps.usual && GAPS.contains(&text) {
        (f64::NAN, if text == "NA" { GAP | NA } else { GAP })
    } else if gaps.usual && WEAK_GAPS.iter().any(|word| is(word)) {
        (f64::NAN, WEAK_GAP)
    } else if is("true") || is("false") {
        (f64::from(is("true")), BOOLEAN)
    } else if let Some(moment) = dates::read(text.as_bytes(), DateOrder::Dmy) {
        (moment.seconds as f64 + moment.nanos as f64 / 1e9, moment.form)
    } else if REGIONS.contains(&text) {
        (f64::NAN, TEXT | NOT_A_CODE | REGION)
    } else if is_code(text) {
        (f64::NAN, TEXT)
    } else {
        (f64::NAN, TEXT | NOT_A_CODE)
    }
}

/// Takes off the sign and the unit, however accountants have placed them.
fn undress(text: &str) -> Option<(&str, bool, CellForm)> {
    let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let (mut rest, mut sign, mut unit) = (bracketed.unwrap_or(text), bracketed.map(|_| '-'), 0);
    loop {
        let is_trimming = |c: &char| UNITS.contains(c) || matches!(c, '-' | '−');
        let first = rest.chars().next().filter(|c| (is_trimming(c) && *c != '%') || *c == '+');
        let (found, shorter) = match (first, rest.chars().next_back().filter(is_trimming)) {
            (Some(first), _) => (first, &rest[first.len_utf8()..]),
            (_, Some(last)) => (last, &rest[..rest.len() - last.len_utf8()]),
            _ => return Some((rest, sign.is_some_and(|sign| sign != '+'), unit)),
        };
        match UNITS.iter().position(|known| *known == found) {
            Some(position) if unit == 0 => unit = PERCENT << position,
            None if sign.is_none() => sign = Some(found),
            _ => return None,
        }
        rest = shorter.trim();
    }
}

fn number(text: &str, mark: u8) -> Option<(f64, CellForm)> {
    let (body, negative, unit) = undress(text)?;
    let (size, form) = if ["inf", "infinity"].iter().any(|word| body.eq_ignore_ascii_case(word)) {
        (f64::INFINITY, FRACTION)
    } else if body.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '.' | ',')) {
        magnitude(body, mark, unit == PERCENT)?
    } else {
        return None;
    };
    let huge = if form & WIDE != 0 && text.parse::<i64>().is_err() { HUGE } else { 0 };
    let unit = if unit == 0 && size != 0.0 { BARE } else { unit };
    Some((if negative { -size } else { size }, NUMBER | form | huge | unit))
}

fn magnitude(body: &str, mark: u8, is_percent: bool) -> Option<(f64, CellForm)> {
    let (mantissa, exponent) = match body.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, Some(exponent.parse::<i32>().ok()?)),
        None => (body, None),
    };
    let parts = |mark| split(mantissa, mark, exponent.is_none());
    let (by_point, by_comma) = (parts('.'), parts(','));
    let mut form = match (by_point, by_comma) {
        (None, None) => return None,
        (Some(_), None) => POINT,
        (None, Some(_)) => COMMA,
        _ if mantissa.contains('.') => DOUBTFUL_POINT,
        _ if mantissa.contains(',') => DOUBTFUL_COMMA,
        _ => 0,
    };
    let (whole, fraction) =
        if mark == b'.' { by_point.or(by_comma) } else { by_comma.or(by_point) }?;
    let mut digits: String = whole.chars().filter(char::is_ascii_digit).collect();
    if fraction.is_some() || exponent.is_some() || is_percent {
        form |= FRACTION | if fraction == Some("0") && exponent.is_none() { POINT_ZERO } else { 0 };
        let exponent = i64::from(exponent.unwrap_or(0)) - 2 * i64::from(is_percent);
        digits = format!("{digits}.{}e{exponent}", fraction.unwrap_or(""));
    } else {
        form |= if digits.len() == whole.len() { integer_form(digits.len()) } else { 0 };
        form |= if digits.len() > 1 && digits.starts_with('0') { PADDED } else { 0 };
        form |= if digits.parse().is_ok_and(|value: u64| value <= EXACT) { 0 } else { WIDE };
    }
    Some((digits.parse().ok()?, form))
}

/// The digits before and after `mark`, if the text is a number with that decimal mark.
fn split(text: &str, mark: char, may_group: bool) -> Option<(&str, Option<&str>)> {
    let is_digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
    let (whole, fraction) = text.split_once(mark).map_or((text, None), |(a, b)| (a, Some(b)));
    let after = fraction.unwrap_or("");
    let is_valid = match whole.chars().find(|c| !c.is_ascii_digit()) {
        None => whole.len() + after.len() > 0,
        Some(separator @ ('.' | ',' | ' ' | '\u{a0}' | '\u{202f}' | '\u{2009}' | '\'' | '’')) => {
            let mut groups = whole.split(separator);
            let (first, last) = (groups.next()?, groups.next_back()?);
            let all_of = |size: usize| groups.clone().all(|group| group.len() == size);
            // In India the groups before the last have two digits.
            (all_of(3) || (separator == ',' && first.len() < 3 && all_of(2)))
                && may_group
                && (1..=3).contains(&first.len())
                && !first.starts_with('0')
                && last.len() == 3
                && whole.split(separator).all(is_digits)
        }
        Some(_) => false,
    };
    (is_valid && is_digits(after)).then_some((whole, fraction))
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: Gaps = Gaps { words: Vec::new(), usual: true };

    #[test]
    fn the_quick_path_agrees_with_the_full_one_and_with_std() {
        let mut state = 1u64;
        let mut below = |bound: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            ((state >> 33) % bound) as usize
        };
        let mut answered = 0;
        for _ in 0..50_000 {
            let alphabet = b"0123456789012345678901234567890123456789...,,--e+";
            let bytes: Vec<u8> = (0..below(22)).map(|_| alphabet[below(49)]).collect();
            let text = std::str::from_utf8(&bytes).unwrap();
            for mark in [b'.', b','] {
                let Some((value, form)) = plain(&bytes, mark) else { continue };
                assert_eq!(value, text.replace(',', ".").parse::<f64>().unwrap(), "{text}");
                // The full path leaves exponents past 32 bits as text.
                if text.split_once('e').is_none_or(|(_, exponent)| exponent.len() < 10) {
                    let (full_value, full_form) = read(text, mark, &USUAL);
                    // The quick path does not look for ".0" after more than 15 digits.
                    let ignored = if text.len() > 16 { POINT_ZERO } else { 0 };
                    assert_eq!(
                        (value, form | ignored),
                        (full_value, full_form | ignored),
                        "{text}"
                    );
                }
                answered += 1;
            }
        }
        assert!(answered > 10_000);
    }

    #[test]
    fn numbers_as_people_write_them() {
        let cases = [
            ("1,234.5", b'.', 1234.5),
            ("1.234,5", b',', 1234.5),
            ("1\u{a0}234,5", b',', 1234.5),
            ("1'234'567", b'.', 1234567.0),
            ("12,34,567", b'.', 1234567.0),
            ("1,5E+03", b',', 1500.0),
            ("($1,200.50)", b'.', -1200.5),
            ("-3,5 €", b',', -3.5),
            ("−.5", b'.', -0.5),
            ("7-", b'.', -7.0),
            ("+7", b'.', 7.0),
            ("12.3%", b'.', 0.123),
            ("-Inf", b'.', f64::NEG_INFINITY),
        ];
        for (text, mark, value) in cases {
            assert_eq!(read(text, mark, &USUAL).0, value, "{text}");
        }
        for text in ["1,23,4", "1.2.3", "--1", "1e", "-", ".", "$", "1 2", "0x1f", "$5%", "3+"] {
            assert_eq!(read(text, b'.', &USUAL).1, TEXT | NOT_A_CODE, "{text}");
        }
    }
}
