//! What a column's cells have shown.

use crate::cell::{BOOLEAN, CLOCKS, CellForm, DATE, GAP, NUMBER, TEXT, WEAK_GAP, WORDS};
use crate::quoted;

/// With so many different words among its integers, a column holds identifiers such as tickets.
pub const MANY_WORDS: usize = 10;

struct Example {
    /// The flags that this cell was the first to show.
    form: CellForm,
    line: u64,
    text: String,
}

#[derive(Default)]
pub struct Evidence {
    pub seen: CellForm,
    examples: Vec<Example>,
    pub gaps: u64,
    pub words: u64,
    /// How many of the words are dates or times.
    pub times: u64,
    /// The first few different words.
    pub vocabulary: Vec<String>,
}

impl Evidence {
    /// For a later piece of the file, which need not keep examples that this has.
    pub fn sequel(&self) -> Self {
        Self { seen: self.seen, ..Self::default() }
    }

    /// Whether a cell with this form needs at most to be counted.
    #[inline]
    pub fn knows(&self, form: CellForm) -> bool {
        form & !self.seen == 0
    }

    pub fn note(&mut self, form: CellForm, line: u64, text: &str) {
        if form & !self.seen != 0 {
            self.examples.push(Example { form: form & !self.seen, line, text: text.into() });
            self.seen |= form;
        }
        if form & (TEXT | BOOLEAN) != 0 {
            self.learn(text);
        }
        self.count(form);
    }

    fn learn(&mut self, word: &str) {
        if self.vocabulary.len() < MANY_WORDS && !self.vocabulary.iter().any(|old| old == word) {
            self.vocabulary.push(word.into());
        }
    }

    /// Notes a cell whose text has been noted before.
    #[inline]
    pub fn count(&mut self, form: CellForm) {
        self.gaps += u64::from(form & (GAP | WEAK_GAP) != 0);
        self.words += u64::from(form & WORDS != 0);
        self.times += u64::from(form & (DATE | CLOCKS) != 0);
    }

    pub fn merge(&mut self, later: Self) {
        let seen = self.seen;
        self.examples.extend(later.examples.into_iter().filter(|new| new.form & !seen != 0));
        self.seen |= later.seen;
        self.gaps += later.gaps;
        self.words += later.words;
        self.times += later.times;
        later.vocabulary.iter().for_each(|word| self.learn(word));
    }

    pub fn has(&self, forms: CellForm) -> bool {
        self.seen & forms != 0
    }

    /// The line and the quoted text of the first cell with one of these flags.
    pub fn first(&self, forms: CellForm) -> (u64, String) {
        let example = self.examples.iter().find(|example| example.form & forms != 0);
        example.map_or((0, String::new()), |example| (example.line, quoted(&example.text)))
    }

    /// The first cells with each of two sets of flags, the earlier one first.
    pub fn pair(&self, one: CellForm, other: CellForm) -> [(u64, String); 2] {
        let mut both = [self.first(one), self.first(other)];
        both.sort();
        both
    }

    /// Whether the column holds numbers, by its own account.
    pub fn is_numeric(&self) -> bool {
        self.has(NUMBER) && !self.has(WORDS)
    }
}
