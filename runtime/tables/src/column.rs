//! What the readers give.

use arrow_buffer::{ArrowNativeType, Buffer};
use rustc_hash::FxHashMap;

use crate::{Result, refuse};

/// Codes are float32, as in XGBoost.
const MOST_LABELS: usize = 1 << 24;
/// The code of a missing value, while a column is being read.
pub(crate) const NO_CODE: u32 = u32::MAX;

/// Aligned, immutable memory, with the NumPy name of its elements.
pub struct Numbers {
    pub dtype: &'static str,
    pub bytes: Buffer,
}

impl Numbers {
    pub(crate) fn new<T: ArrowNativeType>(dtype: &'static str, mut values: Vec<T>) -> Self {
        values.shrink_to_fit();
        Self { dtype, bytes: Buffer::from_vec(values) }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ColumnKind {
    Integer,
    Float,
    Boolean,
    /// Float32 codes of sorted labels.
    Text,
    /// Integer codes of the source's own labels, which may repeat.
    Dictionary,
    /// Ticks since 1970, in UTC if there is a zone. The unit has NumPy's name, such as `ms`.
    Time {
        unit: &'static str,
        zone: Option<String>,
    },
    /// Ticks of a duration, or since midnight.
    Duration {
        unit: &'static str,
    },
}

pub enum ColumnLabels {
    None,
    Text(Vec<String>),
    /// The entries of a dictionary.
    Column(Box<Column>),
}

pub struct Column {
    pub kind: ColumnKind,
    pub values: Numbers,
    /// True where a value is missing. So is any NaN.
    pub gaps: Option<Numbers>,
    pub labels: ColumnLabels,
}

impl Column {
    pub(crate) fn plain(kind: ColumnKind, values: Numbers) -> Self {
        Self { kind, values, gaps: None, labels: ColumnLabels::None }
    }
}

/// Gives codes to labels in the order that they come.
#[derive(Default)]
pub(crate) struct Coder {
    known: FxHashMap<String, u32>,
    pub codes: Vec<u32>,
}

impl Coder {
    pub fn code(&mut self, label: &str) -> Result<u32> {
        if let Some(code) = self.known.get(label) {
            return Ok(*code);
        }
        if self.known.len() == MOST_LABELS {
            refuse!(
                "a column has over {MOST_LABELS} different texts, such as {}.\n\
                 Fix: leave it out with drop=.",
                crate::quoted(label)
            );
        }
        let code = self.known.len() as u32;
        self.known.try_reserve(1)?;
        self.known.insert(label.into(), code);
        Ok(code)
    }

    pub fn finish(self) -> Column {
        let mut entries: Vec<_> = self.known.into_iter().collect();
        entries.sort_unstable();
        let mut ranks = vec![0.0; entries.len()];
        for (rank, (_, code)) in entries.iter().enumerate() {
            ranks[*code as usize] = rank as f32;
        }
        let rank = |code: u32| ranks.get(code as usize).copied().unwrap_or(f32::NAN);
        let values = Numbers::new("float32", self.codes.into_iter().map(rank).collect());
        let labels = ColumnLabels::Text(entries.into_iter().map(|(label, _)| label).collect());
        Column { kind: ColumnKind::Text, values, gaps: None, labels }
    }
}
