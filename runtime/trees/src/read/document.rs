//! What JSON and UBJSON both parse to, and reading it with errors that name the place.

use std::borrow::Cow;
use std::fmt;

use ferrax_ir::{Error, Result};

use crate::tree::{damaged, require};

/// Models are nested eight deep.
pub const MOST_DEPTH: usize = 32;

/// Lists of numbers, which are nearly all of a model, are kept packed.
pub enum DocumentItem<'a> {
    Null,
    Integer(i64),
    Float(f32),
    Text(Cow<'a, str>),
    Integers(Vec<i64>),
    Floats(Vec<f32>),
    List(Vec<DocumentItem<'a>>),
    Object(Vec<(Cow<'a, str>, DocumentItem<'a>)>),
}

impl DocumentItem<'_> {
    pub const EMPTY_LIST: Self = Self::Integers(Vec::new());

    /// Appends to a list, which widens to hold the item.
    #[inline]
    pub fn push(&mut self, item: Self) {
        match (&mut *self, item) {
            (Self::Integers(list), Self::Integer(number)) => list.push(number),
            (Self::Floats(list), Self::Float(number)) => list.push(number),
            // Other writers drop the point of a whole number, and turn NaN into null.
            (Self::Floats(list), Self::Integer(number)) => list.push(number as f32),
            (Self::Floats(list), Self::Null) => list.push(f32::NAN),
            (Self::List(list), item) => list.push(item),
            (_, item) => self.widen(item),
        }
    }

    fn widen(&mut self, item: Self) {
        *self = match (&*self, &item) {
            (Self::Integers(list), Self::Float(_) | Self::Null) => {
                Self::Floats(list.iter().map(|number| *number as f32).collect())
            }
            (Self::Integers(list), _) => {
                Self::List(list.iter().copied().map(Self::Integer).collect())
            }
            (Self::Floats(list), _) => Self::List(list.iter().copied().map(Self::Float).collect()),
            _ => unreachable!("only lists are appended to"),
        };
        self.push(item);
    }
}

/// An item, and how messages call it.
#[derive(Clone, Copy)]
pub struct NamedItem<'a> {
    item: &'a DocumentItem<'a>,
    name: &'a str,
    tree: Option<usize>,
}

impl fmt::Display for NamedItem<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.name, self.tree) {
            ("", None) => f.write_str("the file"),
            ("", Some(tree)) => write!(f, "tree {tree}"),
            (name, None) => write!(f, "`{name}`"),
            (name, Some(tree)) => write!(f, "`{name}` of tree {tree}"),
        }
    }
}

impl<'a> NamedItem<'a> {
    pub fn root(item: &'a DocumentItem<'a>) -> Self {
        Self { item, name: "", tree: None }
    }

    pub fn as_tree(self, number: usize) -> Self {
        Self { name: "", tree: Some(number), ..self }
    }

    fn is_not(&self, expected: &str) -> Error {
        damaged(format_args!("{self} is not {expected}"))
    }

    pub fn members(self) -> Result<impl Iterator<Item = (&'a str, Self)>> {
        let DocumentItem::Object(members) = self.item else { return Err(self.is_not("an object")) };
        Ok(members.iter().map(move |(name, item)| (&**name, Self { item, name, ..self })))
    }

    pub fn optional(self, name: &str) -> Result<Option<Self>> {
        let mut found = self.members()?.filter(|member| member.0 == name);
        let first = found.next();
        require!(found.next().is_none(), "{self} has `{name}` twice");
        Ok(first.map(|member| member.1))
    }

    pub fn get(self, name: &str) -> Result<Self> {
        self.optional(name)?.ok_or_else(|| damaged(format_args!("{self} has no `{name}`")))
    }

    pub fn list(self) -> Result<impl ExactSizeIterator<Item = Self>> {
        let items = match self.item {
            DocumentItem::List(items) => &items[..],
            DocumentItem::Integers(numbers) if numbers.is_empty() => &[],
            _ => return Err(self.is_not("a list of objects or text")),
        };
        Ok(items.iter().map(move |item| Self { item, ..self }))
    }

    pub fn text(self) -> Result<&'a str> {
        if let DocumentItem::Text(text) = self.item { Ok(text) } else { Err(self.is_not("text")) }
    }

    pub fn integers(self) -> Result<&'a [i64]> {
        match self.item {
            DocumentItem::Integers(numbers) => Ok(numbers),
            _ => Err(self.is_not("a list of integers")),
        }
    }

    pub fn floats(self) -> Result<Cow<'a, [f32]>> {
        match self.item {
            DocumentItem::Floats(numbers) => Ok(numbers.into()),
            DocumentItem::Integers(numbers) => {
                Ok(numbers.iter().map(|number| *number as f32).collect())
            }
            _ => Err(self.is_not("a list of numbers")),
        }
    }

    /// A parameter, which XGBoost writes as text.
    pub fn count(self) -> Result<usize> {
        match self.item {
            DocumentItem::Text(text) => text.parse().ok(),
            DocumentItem::Integer(number) => usize::try_from(*number).ok(),
            _ => None,
        }
        .ok_or_else(|| self.is_not("a count"))
    }

    pub fn count_of(self, name: &str) -> Result<Option<usize>> {
        self.optional(name)?.map(Self::count).transpose()
    }

    /// A parameter that is one number, or several in brackets.
    pub fn numbers_in_text(self) -> Result<Vec<f32>> {
        if let DocumentItem::Float(number) = self.item {
            return Ok(vec![*number]);
        }
        let text = self.text()?;
        let inside = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        let numbers = inside.split(',').map(|number| number.trim().parse());
        numbers.collect::<Result<_, _>>().map_err(|_| self.is_not("a number or a list of numbers"))
    }
}
