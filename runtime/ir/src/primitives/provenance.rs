//! What a custom rule says of itself, so that it can be traced ahead of time and saved.

use std::hash::Hash;

use crate::KeyBytes;

/// The default promises nothing, and is always safe.
#[derive(Default)]
pub struct Provenance {
    /// The function that the rule belongs to, for messages.
    pub name: Option<String>,
    /// Equal only for rules that do the same, as long as both are alive. A rule that calls its own
    /// function makes a new rule each time, and this is how such a chain is seen to close.
    pub identity: Option<KeyBytes>,
    /// Whether it takes a missing tangent for an array of zeros, so that one trace serves whichever
    /// are missing.
    pub fills_zeros: bool,
    /// Whether it is known to compute its tangents, as a reverse rule does not.
    pub is_forward: bool,
    /// The operands that may have no tangent.
    pub constants: Vec<usize>,
}

impl Provenance {
    /// For a rule that is made from this one and `detail`.
    pub(crate) fn varied(mut self, detail: impl Hash) -> Self {
        self.identity.iter_mut().for_each(|identity| identity.push(&detail));
        self
    }

    /// For the rule of a staged function, whose first operands are the arrays that it `captured`.
    pub(super) fn closed(mut self, name: &str, captured: usize) -> Self {
        self.name.get_or_insert_with(|| name.into());
        let own = self.constants.iter().map(|position| position + captured);
        self.constants = (0..captured).chain(own).collect();
        self.varied(captured)
    }
}
