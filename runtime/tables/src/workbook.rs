//! A sheet of an Excel workbook as tab-separated text, with a line for each row.
//!
//! Sheets have the titles, totals and stray words that CSV files have, so one reader judges both.

use std::io::{Cursor, Read, Seek};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Xlsx};
use ferrax_ir::host::Host;
use rustc_hash::FxHashMap;

use crate::arrow::{guarded, unreadable};
use crate::{Result, quoted, refuse};

/// Only so much text may be blank cells. One stray cell can lie a million rows down.
const MOST_CELLS: u64 = 1 << 30;
const CELLS_BETWEEN_CHECKS: usize = 1 << 14;

pub enum Sheet {
    /// The first that is visible and not empty, unless it looks like a cover.
    First,
    Named(String),
    At(usize),
}

pub fn sheet_text(bytes: &[u8], sheet: Sheet, host: &dyn Host) -> Result<String> {
    guarded(|| {
        let Ok(mut book) = Xlsx::new(Cursor::new(bytes)) else {
            refuse!(
                "it is a zip archive, but no Excel workbook (.xlsx), or it is damaged.\n\
                 Fix: unpack it, or save the table as .xlsx, CSV or Parquet."
            )
        };
        let all = book.sheets_metadata().to_vec();
        let is_chosen = |(at, own): &(usize, &calamine::Sheet)| match &sheet {
            Sheet::First => own.typ == SheetType::WorkSheet && own.visible == SheetVisible::Visible,
            Sheet::Named(name) => own.name == *name,
            Sheet::At(position) => at == position,
        };
        let chosen: Vec<_> = all.iter().enumerate().filter(is_chosen).collect();
        if chosen.is_empty() {
            let names: Vec<_> = all.iter().map(|sheet| quoted(&sheet.name)).collect();
            refuse!("it has no such sheet.\nFix: pass sheet= with one of {}.", names.join(", "));
        }
        let mut first: Option<(&str, Cells)> = None;
        for (_, own) in chosen {
            let cells = Cells::read(&mut book, &own.name, host)?;
            match &first {
                _ if cells.places.is_empty() => {}
                None if cells.has_numbers => return cells.lines(&mut book, &own.name),
                None => first = Some((&own.name, cells)),
                Some((cover, _)) => refuse!(
                    "its first sheet has no numbers, so the table may be on another.\n\
                     Fix: choose one, as with sheet={} or sheet={}.",
                    quoted(cover),
                    quoted(&own.name)
                ),
            }
        }
        first.map_or(Ok(String::new()), |(name, cells)| cells.lines(&mut book, name))
    })
}

/// The cells that are not blank.
#[derive(Default)]
struct Cells {
    text: String,
    /// The row and the column of each, and where its text starts and ends.
    places: Vec<(u32, u32, usize, usize)>,
    has_numbers: bool,
}

impl Cells {
    fn read<R: Read + Seek>(book: &mut Xlsx<R>, name: &str, host: &dyn Host) -> Result<Self> {
        let (mut cells, mut count) = (Self::default(), 0);
        let mut reader = book.worksheet_cells_reader(name).map_err(unreadable)?;
        let mut unsaved = None;
        let mut has_results = false;
        while let Some(cell) = reader.next_cell_with_formula_metadata().map_err(unreadable)? {
            count += 1;
            if count % CELLS_BETWEEN_CHECKS == 0 {
                host.poll()?;
            }
            if cell.formula.is_some() && cell.value == DataRef::Empty {
                unsaved = unsaved.or(Some(cell.pos));
            } else if cell.formula.is_some() {
                has_results = true;
            }
            cells.has_numbers |= matches!(cell.value, DataRef::Int(_) | DataRef::Float(_));
            let (text, start) = (spelled(&cell.value), cells.text.len());
            if !text.is_empty() {
                cells.text.try_reserve(text.len())?;
                cells.text.push_str(&text);
                cells.places.try_reserve(1)?;
                cells.places.push((cell.pos.0, cell.pos.1, start, cells.text.len()));
            }
        }
        // Beside formulas that have results, one without has come out blank.
        if let Some((row, column)) = unsaved.filter(|_| !has_results) {
            refuse!(
                "line {}: field {} holds a formula whose result was never saved.\n\
                 Fix: open the workbook in a spreadsheet program, and save it again.",
                u64::from(row) + 1,
                u64::from(column) + 1
            );
        }
        Ok(cells)
    }

    fn lines<R: Read + Seek>(mut self, book: &mut Xlsx<R>, name: &str) -> Result<String> {
        self.places.sort_unstable();
        self.places.dedup_by_key(|place| (place.0, place.1));
        let columns = self.places.iter().map(|place| place.1);
        let (left, right) = (columns.clone().min().unwrap_or(0), columns.max().unwrap_or(0));
        let (top, bottom) = (self.places[0].0, self.places[self.places.len() - 1].0);
        let (height, width) = (u64::from(bottom) + 1, u64::from(right - left) + 1);
        if height.saturating_mul(width) > MOST_CELLS {
            refuse!(
                "its cells span {height} rows and {width} columns.\n\
                 Fix: delete the stray cells that lie far from the table."
            );
        }
        // Finding the merged cells takes another pass, which a sheet with no blank can skip.
        let is_full = self.places.len() as u64 == (height - u64::from(top)) * width;
        let merged = match is_full {
            true => Vec::new(),
            false => book.merge_cells_by_sheet_name(name).map_err(unreadable)?,
        };
        let upright = merged.iter().filter(|range| range.start.1 == range.end.1);
        let last_rows: FxHashMap<_, _> = upright.map(|range| (range.start, range.end.0)).collect();
        // For each column, its latest merged cell and the last row that this spans.
        let mut spans = FxHashMap::<u32, (&str, u32)>::default();
        let mut text = String::new();
        text.try_reserve(self.text.len() + (height * width) as usize)?;
        text.extend((0..top).map(|_| '\n'));
        let mut places = self.places.iter().peekable();
        for row in top..=bottom {
            for column in left..=right {
                let cell = match places.next_if(|place| (place.0, place.1) == (row, column)) {
                    Some(place) => &self.text[place.2..place.3],
                    None => spans.get(&column).filter(|(_, last)| row <= *last).map_or("", |x| x.0),
                };
                if let Some(last) = last_rows.get(&(row, column)) {
                    spans.insert(column, (cell, *last));
                }
                text.try_reserve(cell.len() + 1)?;
                text.push_str(cell);
                text.push(if column < right { '\t' } else { '\n' });
            }
        }
        Ok(text)
    }
}

fn spelled(value: &DataRef<'_>) -> String {
    let escaped = |text: &str| match text.contains(['"', '\t', '\n', '\r']) {
        true => format!("\"{}\"", text.replace('"', "\"\"").replace("\r\n", "\n")),
        false => text.into(),
    };
    match value {
        DataRef::Empty => String::new(),
        DataRef::Int(number) => number.to_string(),
        // So many digits would pass for an identifier.
        DataRef::Float(number) if number.abs() > 2f64.powi(53) => format!("{number:e}"),
        DataRef::Float(number) => {
            // The point of 1.234 could part thousands, and that of 1.2340 cannot.
            let text = number.to_string();
            if text.rfind('.').is_some_and(|at| at + 4 == text.len()) { text + "0" } else { text }
        }
        DataRef::Bool(flag) => flag.to_string(),
        DataRef::DateTime(time) => spelled_time(time),
        DataRef::SharedString(text) => escaped(text),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            escaped(text)
        }
        DataRef::Error(error) => escaped(&error.to_string()),
    }
}

/// Excel counts days, to a millisecond. A time of day has none, and becomes seconds.
fn spelled_time(time: &ExcelDateTime) -> String {
    if time.is_duration() || (0.0..1.0).contains(&time.as_f64()) {
        return format!("{:e}", (time.as_f64() * 86_400_000.0).round() / 1000.0);
    }
    // Calamine would give 1900 for the earlier days that other programs write.
    if time.as_f64() < 0.0 {
        let epoch = chrono::NaiveDate::from_ymd_opt(1899, 12, 30).unwrap_or_default();
        let span =
            chrono::TimeDelta::try_milliseconds((time.as_f64() * 86_400_000.0).round() as i64);
        let moment =
            span.and_then(|span| chrono::NaiveDateTime::from(epoch).checked_add_signed(span));
        return moment.map_or_else(|| "#NUM!".into(), |moment| moment.to_string());
    }
    let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    match (hour, minute, second, milli) {
        (0, 0, 0, 0) => date,
        (.., 0) => format!("{date} {hour:02}:{minute:02}:{second:02}"),
        _ => format!("{date} {hour:02}:{minute:02}:{second:02}.{milli:03}"),
    }
}
