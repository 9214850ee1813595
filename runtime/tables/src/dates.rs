//! Dates and times of day, as people and programs write them.

use chrono::NaiveDate;

use crate::cell::{
    BAD_DATE, CLOCK, COMPACT_DATE, CellForm, DATE, DOUBTFUL_DATE, FAR, FINE, LOCAL, NOT_A_SEASON,
    NOT_DMY, NOT_MDY, NOT_YMD, SHORT_CLOCK, ZONED,
};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const NANOS: i64 = 1_000_000_000;

/// The order of day, month and year in a date such as 01/02/03.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DateOrder {
    Dmy,
    Mdy,
    Ymd,
}

impl DateOrder {
    pub const ALL: [Self; 3] = [Self::Dmy, Self::Mdy, Self::Ymd];

    pub fn name(self) -> &'static str {
        ["dmy", "mdy", "ymd"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|order| order.name() == name)
    }

    /// The flag of a cell that is no date in this order.
    pub(crate) fn denial(self) -> CellForm {
        [NOT_DMY, NOT_MDY, NOT_YMD][self as usize]
    }
}

/// A time since 1970 in UTC, or since midnight if it has no date.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment {
    pub seconds: i64,
    pub nanos: i64,
    pub form: CellForm,
}

impl Moment {
    const UNREADABLE: Self = Self { seconds: 0, nanos: 0, form: DATE | BAD_DATE | NOT_A_SEASON };

    /// Nanoseconds or microseconds. A column that overflows them is refused by its flags.
    pub fn ticks(self, is_fine: bool) -> i64 {
        let (unit, part) =
            if is_fine { (NANOS, self.nanos) } else { (1_000_000, self.nanos / 1000) };
        self.seconds.wrapping_mul(unit).wrapping_add(part)
    }
}

#[derive(Clone, Copy)]
enum DateField {
    /// With its count of digits.
    Number(u32, usize),
    Month(u32),
}

#[derive(Clone, Copy)]
struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    fn run(&mut self, test: impl Fn(&u8) -> bool) -> &'a [u8] {
        let (run, rest) = self.0.split_at(self.0.iter().take_while(|byte| test(byte)).count());
        self.0 = rest;
        run
    }

    #[inline]
    fn eat(&mut self, test: impl Fn(u8) -> bool) -> Option<u8> {
        let (first, rest) = self.0.split_first().filter(|(first, _)| test(**first))?;
        self.0 = rest;
        Some(*first)
    }

    /// Takes the next word, if it is one of these in any case.
    fn word(&mut self, words: &[&str]) -> Option<usize> {
        let mut after = *self;
        let word = after.run(u8::is_ascii_alphabetic);
        let found = words.iter().position(|known| word.eq_ignore_ascii_case(known.as_bytes()))?;
        *self = after;
        Some(found)
    }

    /// The same for names, which may be cut to three letters or more.
    fn name(&mut self, names: &[&str]) -> Option<usize> {
        let start = self.0.first_chunk::<3>()?.map(|byte| byte.to_ascii_lowercase());
        let found = names.iter().position(|name| name.as_bytes().first_chunk() == Some(&start))?;
        let mut after = *self;
        let word = after.run(u8::is_ascii_alphabetic);
        names[found].as_bytes().get(..word.len()).filter(|name| name.eq_ignore_ascii_case(word))?;
        *self = after;
        Some(found)
    }

    #[inline]
    fn number(&mut self) -> Option<(u32, usize)> {
        let digits = self.run(u8::is_ascii_digit);
        (1..=9).contains(&digits.len()).then(|| (value(digits), digits.len()))
    }

    #[inline]
    fn sixtieths(&mut self) -> Option<u32> {
        // A leap second counts as the start of the next minute.
        self.number().filter(|(value, digits)| *digits == 2 && *value <= 60).map(|(value, _)| value)
    }

    #[inline]
    fn field(&mut self) -> Option<DateField> {
        if !self.0.first()?.is_ascii_digit() {
            return self.name(&MONTHS).map(|month| DateField::Month(month as u32 + 1));
        }
        let (value, digits) = self.number()?;
        if self.0.first().is_some_and(u8::is_ascii_lowercase) {
            self.word(&["st", "nd", "rd", "th"]);
        }
        Some(DateField::Number(value, digits))
    }

    /// The first byte of what parts two fields, or zero.
    #[inline]
    fn separator(&mut self) -> u8 {
        let first = self.eat(|byte| matches!(byte, b'-' | b'/' | b'.' | b',' | b' '));
        self.run(|byte| *byte == b' ');
        first.unwrap_or(0)
    }

    /// Days since 1970.
    fn date(&mut self, order: DateOrder) -> Option<(i64, CellForm)> {
        use DateField::{Month, Number};
        if self.name(&WEEKDAYS).is_some() {
            self.separator();
        }
        let first = self.field()?;
        if let Number(all, 8) = first {
            return Some((days(all / 10_000, all / 100 % 100, all % 100)?, COMPACT_DATE));
        }
        let (separator, second) = (self.separator(), self.field()?);
        match (first, separator, second) {
            (Number(year, 4), b'-', Number(month, 2)) | (Month(month), _, Number(year, 4))
                if self.0.is_empty() =>
            {
                return Some((days(year, month, 1)?, 0));
            }
            _ => {}
        }
        let (is_even, third) = (self.separator() == separator, self.field()?);
        let is_numeric = is_even && matches!(separator, b'-' | b'/' | b'.');
        match (first, second, third) {
            (Number(year, 4), Number(month, 1 | 2), Number(day, 1 | 2)) if is_numeric => {
                Some((days(year, month, day)?, 0))
            }
            (Number(year, 4), Month(month), Number(day, 1 | 2)) => {
                Some((days(year, month, day)?, 0))
            }
            (Number(day, 1 | 2), Month(month), Number(year, digits @ (2 | 4)))
            | (Month(month), Number(day, 1 | 2), Number(year, digits @ (2 | 4))) => {
                let (year, form) = full_year(year, digits);
                Some((days(year, month, day)?, form))
            }
            (
                Number(a, first @ (1 | 2)),
                Number(b, second @ (1 | 2)),
                Number(c, last @ (2 | 4)),
            ) if is_numeric => {
                let dated = |(year, form), month, day| Some((days(year, month, day)?, form));
                let readings = [
                    dated(full_year(c, last), b, a),
                    dated(full_year(c, last), a, b),
                    dated(full_year(a, 2), b, c).filter(|_| first == 2 && last == 2),
                ];
                let is_dotted = separator == b'.';
                // Versions look like 1.2.10 and 10.15.17.
                if is_dotted && last == 2 && (first + second < 4 || readings[0].is_none()) {
                    return None;
                }
                let any = readings.into_iter().flatten().next()?;
                let (days, mut form) = readings[order as usize].unwrap_or(any);
                for (order, reading) in DateOrder::ALL.into_iter().zip(readings) {
                    form |= if reading.is_none() { order.denial() } else { 0 };
                }
                // Where points part a date, its day comes first.
                let differ = readings.into_iter().flatten().any(|other| other.0 != any.0);
                let is_doubtful = differ && !(is_dotted && last == 4);
                Some((days, form | if is_doubtful { DOUBTFUL_DATE } else { 0 }))
            }
            _ => None,
        }
    }

    /// Takes the days that start a duration of pandas or Python, as in -1 days +23:00:00.
    fn whole_days(&mut self) -> i64 {
        let mut after = *self;
        let sign = after.eat(|byte| byte == b'-').map_or(1, |_| -1);
        let (Some((count, _)), b' ', Some(_)) =
            (after.number(), after.separator(), after.word(&["day", "days"]))
        else {
            return 0;
        };
        after.run(|byte| matches!(byte, b',' | b' ' | b'+'));
        *self = after;
        sign * i64::from(count)
    }

    /// Hours and minutes, and perhaps seconds. Alone, 1:23.5 is minutes and seconds.
    fn clock(&mut self, has_date: bool) -> Option<Moment> {
        let is_colon = |byte| byte == b':';
        let (mut hour, minute, second) = match self.number()? {
            (all, 6) if has_date => (all / 10_000, all / 100 % 100, Some(all % 100)),
            (hour, ..=3) => {
                self.eat(is_colon)?;
                let minute = self.sixtieths()?;
                let has_seconds = self.eat(is_colon).is_some();
                (hour, minute, if has_seconds { Some(self.sixtieths()?) } else { None })
            }
            _ => return None,
        };
        let mut nanos = 0;
        if self.eat(|byte| matches!(byte, b'.' | b',')).is_some() {
            let digits = Some(self.run(u8::is_ascii_digit)).filter(|digits| !digits.is_empty())?;
            let digits = &digits[..digits.len().min(9)];
            nanos = i64::from(value(digits)) * 10i64.pow(9 - digits.len() as u32);
            if second.is_none() {
                let seconds = i64::from(60 * hour + minute);
                return (!has_date).then_some(Moment { seconds, nanos, form: CLOCK });
            }
        }
        self.run(|byte| *byte == b' ');
        if let Some(half) = self.word(&["am", "pm"]) {
            hour = Some(hour).filter(|hour| *hour <= 12)? % 12 + 12 * half as u32;
        }
        if minute > 59 || second > Some(60) || (hour > 24 && (has_date || second.is_none())) {
            return Some(Moment::UNREADABLE);
        }
        let seconds = i64::from(3600 * hour + 60 * minute + second.unwrap_or(0));
        Some(Moment { seconds, nanos, form: if second.is_some() { CLOCK } else { SHORT_CLOCK } })
    }

    /// Seconds east of UTC.
    fn zone(&mut self) -> Option<i64> {
        let is_utc = self.word(&["z", "utc", "gmt"]).is_some();
        let Some(sign) = self.eat(|byte| matches!(byte, b'+' | b'-')) else {
            return is_utc.then_some(0);
        };
        let (hours, minutes) = match self.number()? {
            (all, 4) => (all / 100, all % 100),
            (hours, 1 | 2) if self.eat(|byte| byte == b':').is_some() => (hours, self.sixtieths()?),
            (hours, 1 | 2) => (hours, 0),
            _ => return None,
        };
        let east = i64::from(3600 * hours + 60 * minutes);
        (hours <= 14).then_some(if sign == b'+' { east } else { -east })
    }
}

#[inline]
fn value(digits: &[u8]) -> u32 {
    digits.iter().fold(0, |value, digit| 10 * value + u32::from(digit - b'0'))
}

#[inline]
fn days(year: u32, month: u32, day: u32) -> Option<i64> {
    Some(NaiveDate::from_ymd_opt(year as i32, month, day)?.to_epoch_days().into())
}

/// Spreadsheets and C's `strptime` agree on the century of a short year, except from 30 to 68.
fn full_year(year: u32, digits: usize) -> (u32, CellForm) {
    match (digits, year) {
        (4, _) => (year, 0),
        (_, ..30) => (2000 + year, 0),
        (_, 69..) => (1900 + year, 0),
        _ => (2000 + year, BAD_DATE),
    }
}

/// What a cell says, if it is a date or a time. `order` applies where the cell allows it.
pub fn read(text: &[u8], order: DateOrder) -> Option<Moment> {
    let mut cursor = Cursor(text);
    let Some((days, form)) = cursor.date(order) else {
        let mut cursor = Cursor(text);
        let days = cursor.whole_days();
        let mut span = cursor.clock(false).filter(|_| cursor.0.is_empty())?;
        span.seconds += 86_400 * days;
        return Some(span);
    };
    let mut moment = Moment { seconds: 86_400 * days, nanos: 0, form: DATE | form };
    let is_month = text.len() == 7 && text[..4].iter().all(u8::is_ascii_digit);
    let is_season = is_month && value(&text[2..4]) + 1 == value(&text[5..]);
    moment.form |= if is_season { 0 } else { NOT_A_SEASON };
    if cursor.0.is_empty() {
        moment.form |= LOCAL;
    } else {
        cursor.eat(|byte| matches!(byte, b'T' | b' ' | b',' | b':'))?;
        cursor.run(|byte| *byte == b' ');
        let clock = cursor.clock(true)?;
        cursor.run(|byte| *byte == b' ');
        let east = if cursor.0.is_empty() { None } else { Some(cursor.zone()) };
        if east == Some(None) || !cursor.0.is_empty() {
            // A zone such as CST names three different ones. Anything longer is prose.
            let is_zone = cursor.0.len() <= 5 && cursor.0.iter().all(u8::is_ascii_uppercase);
            return is_zone.then_some(Moment::UNREADABLE);
        }
        moment.seconds += clock.seconds - east.flatten().unwrap_or(0);
        moment.nanos = clock.nanos;
        moment.form |= (clock.form & BAD_DATE) | if east.is_some() { ZONED } else { LOCAL };
        moment.form |= if clock.nanos % 1000 != 0 { FINE } else { 0 };
    }
    moment.form |= if moment.seconds.abs() >= i64::MAX / NANOS { FAR } else { 0 };
    Some(moment)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(text: &str, order: DateOrder) -> Option<f64> {
        let moment = read(text.as_bytes(), order).filter(|moment| moment.form & BAD_DATE == 0)?;
        Some(moment.seconds as f64 + moment.nanos as f64 / 1e9)
    }

    #[test]
    fn one_day_in_many_spellings() {
        let spellings = "1970-02-03|1970/2/3|03.02.1970|3/2/70|3 Feb 1970|03-FEB-70|19700203|\
                         Tuesday, February 3rd, 1970|1970-02-03T01:00+01:00|3/2/1970 12:00 AM";
        for text in spellings.split('|') {
            assert_eq!(seconds(text, DateOrder::Dmy), Some(33.0 * 86400.0), "{text}");
        }
        assert_eq!(seconds("3/2/70", DateOrder::Mdy), Some(60.0 * 86400.0));
    }

    #[test]
    fn clocks() {
        let cases = [("9:30", 34200.0), ("1:00:00.5 pm", 46800.5), ("1:23.5", 83.5)];
        for (text, value) in cases {
            assert_eq!(seconds(text, DateOrder::Dmy), Some(value), "{text}");
        }
    }

    #[test]
    fn what_is_no_date() {
        let texts = "2023-02-29|1.2.10|10.15.17|2024-01-05_a|45:10|May|1-2|12-34-56|1/1/50|\
                     2024-01-05 10:00 CST|2024-01-05 25:00|2024-01-05 10:00+";
        for text in texts.split('|') {
            assert_eq!(seconds(text, DateOrder::Dmy), None, "{text}");
        }
    }
}
