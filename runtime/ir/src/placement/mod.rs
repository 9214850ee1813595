//! Which devices hold which parts of an array. This is a label: the array is one buffer whatever
//! it says, and no code is compiled for it.
//!
//! A [`Placement`] is a field of every [`Type`](crate::Type). An operation gives its results one by
//! the rules in `rules.rs`, while it is traced and again when it runs. A trace knows only what is
//! [typed](Placement::typed), so that one trace serves every layout along automatic axes.

mod constrain;
mod propagate;
mod rules;

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, PoisonError, RwLock};

pub use constrain::{Constrain, InspectPlacement, Inspector, only_labels, without_placements};
pub use propagate::{Placed, place_results, propagate};
pub use rules::{Link, keeps_explicit_axes};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Dim, Result, Type, bail};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct MeshAxis {
    pub name: Arc<str>,
    pub size: usize,
    /// Whether types show what is divided along it.
    pub is_explicit: bool,
}

/// The axes of a grid of devices. One device has none.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Mesh {
    /// What the embedder knows it by.
    pub key: usize,
    pub axes: Vec<MeshAxis>,
}

impl Mesh {
    pub fn size(&self) -> usize {
        self.axes.iter().map(|axis| axis.size).product()
    }

    fn has_explicit_axis(&self) -> bool {
        self.axes.iter().any(|axis| axis.is_explicit)
    }

    /// Whether the axes differ in their types at most.
    fn is_like(&self, other: &Self) -> bool {
        let same = |(a, b): (&MeshAxis, &MeshAxis)| (&a.name, a.size) == (&b.name, b.size);
        self.axes.len() == other.axes.len() && self.axes.iter().zip(&other.axes).all(same)
    }
}

/// Positions among the axes of a mesh.
pub type MeshAxes = SmallVec<[usize; 2]>;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Sharding {
    pub mesh: Arc<Mesh>,
    /// In the mesh's order: GPUs from 0 up, and the CPU's from -1 down. Empty if they are left open.
    pub devices: Arc<[i64]>,
    /// What each axis of the array is divided along, outermost first. Trailing axes may be missing.
    pub spec: Vec<MeshAxes>,
    /// The devices along these hold terms of a sum.
    pub unreduced: MeshAxes,
    /// Replicated, with cotangents that are unreduced.
    pub reduced: MeshAxes,
}

impl Sharding {
    fn along(&self, axis: usize) -> &[usize] {
        self.spec.get(axis).map_or(&[], |axes| axes)
    }

    pub fn is_divided(&self) -> bool {
        self.spec.iter().any(|axes| !axes.is_empty())
    }

    fn spell_axes(&self, axes: &[usize]) -> String {
        let names = crate::joined(axes.iter().map(|axis| &self.mesh.axes[*axis].name), ",");
        match axes.len() {
            0 => "None".into(),
            1 => names,
            _ => format!("({names})"),
        }
    }

    fn spell_spec(&self) -> String {
        format!("P({})", crate::joined(self.spec.iter().map(|axes| self.spell_axes(axes)), ","))
    }

    fn replicated(&self) -> Self {
        Self { mesh: self.mesh.clone(), devices: self.devices.clone(), ..Self::default() }
    }

    fn trimmed(mut self) -> Self {
        while self.spec.pop_if(|axes| axes.is_empty()).is_some() {}
        self
    }

    fn typed(&self) -> Option<Self> {
        let explicit = |axes: &MeshAxes| {
            axes.iter().copied().filter(|axis| self.mesh.axes[*axis].is_explicit).collect()
        };
        let spec = self.spec.iter().map(explicit).collect();
        let typed = || Self { devices: Arc::default(), spec, ..self.clone() }.trimmed();
        self.mesh.has_explicit_axis().then(typed)
    }
}

/// An interned [`Sharding`], or none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement(u16);

#[derive(Default)]
struct Table {
    /// Each with its typed part.
    entries: Vec<(&'static Sharding, Placement)>,
    numbers: FxHashMap<&'static Sharding, Placement>,
}

static TABLE: LazyLock<RwLock<Table>> = LazyLock::new(RwLock::default);
static IS_USED: AtomicBool = AtomicBool::new(false);

/// Whether a placement has ever been made. Until then, they cost one look at this.
#[inline]
pub fn uses_placements() -> bool {
    IS_USED.load(Relaxed)
}

impl Placement {
    pub const NONE: Self = Self(0);

    pub fn new(sharding: Sharding) -> Result<Self> {
        let read = || TABLE.read().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = read().numbers.get(&sharding) {
            return Ok(*known);
        }
        let typed = match sharding.typed() {
            Some(typed) if typed == sharding => None,
            Some(typed) => Some(Self::new(typed)?),
            None => Some(Self::NONE),
        };
        let mut table = TABLE.write().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = table.numbers.get(&sharding) {
            return Ok(*known);
        }
        let Ok(placement) = (table.entries.len() + 1).try_into().map(Self) else {
            bail!(
                Runtime,
                "this process has used {} different shardings, which is the most.\n\
                 Fix: make fewer meshes, and use them again.",
                u16::MAX
            );
        };
        let sharding = &*Box::leak(Box::new(sharding));
        table.entries.push((sharding, typed.unwrap_or(placement)));
        table.numbers.insert(sharding, placement);
        IS_USED.store(true, Relaxed);
        Ok(placement)
    }

    /// All of an array on the device that has this number.
    pub fn on_device(number: i64) -> Result<Self> {
        Self::new(Sharding { devices: [number].into(), ..Sharding::default() })
    }

    /// Undoes [`number`](Self::number).
    pub fn numbered(number: usize) -> Option<Self> {
        let placement = Self(number.try_into().ok()?);
        (placement.is_none() || placement.entry().is_some()).then_some(placement)
    }

    pub fn number(self) -> usize {
        self.0.into()
    }

    #[inline]
    pub fn is_none(self) -> bool {
        self == Self::NONE
    }

    #[inline]
    fn entry(self) -> Option<(&'static Sharding, Self)> {
        let at = self.number().checked_sub(1)?;
        TABLE.read().unwrap_or_else(PoisonError::into_inner).entries.get(at).copied()
    }

    pub fn sharding(self) -> Option<&'static Sharding> {
        Some(self.entry()?.0)
    }

    /// What types show of it: the explicit axes, and no devices. None if the mesh has no such axis.
    #[inline]
    pub fn typed(self) -> Self {
        self.entry().map_or(Self::NONE, |entry| entry.1)
    }

    /// For an array that has gained or lost leading axes, or in which some sizes have changed.
    #[inline]
    pub fn for_shape(self, old: &[Dim], new: &[Dim]) -> Self {
        if self.is_none() || old == new { self } else { self.realigned(old, new) }
    }

    #[cold]
    fn realigned(self, old: &[Dim], new: &[Dim]) -> Self {
        let Some(sharding) = self.sharding() else { return self };
        let along = |to: usize| match (to + old.len()).checked_sub(new.len()) {
            Some(from) if old[from] == new[to] => sharding.along(from).into(),
            _ => MeshAxes::new(),
        };
        let spec = (0..new.len()).map(along).collect();
        Self::new(Sharding { spec, ..sharding.clone() }).unwrap_or_default()
    }

    /// That of the cotangent of an array which has this one.
    pub fn transposed(self) -> Result<Self> {
        let Some(own) = self.sharding() else { return Ok(self) };
        let (unreduced, reduced) = (own.reduced.clone(), own.unreduced.clone());
        Self::new(Sharding { unreduced, reduced, ..own.clone() })
    }

    /// The sizes of `shape` with the explicit axes that divide them, as in `[8@x,4]`.
    pub fn spell(self, shape: &[Dim]) -> String {
        let Some(sharding) = self.typed().sharding() else {
            return format!("[{}]", crate::joined(shape, ","));
        };
        let names = |axes: &[usize]| sharding.spell_axes(axes);
        let size = |(axis, size): (usize, &Dim)| match sharding.along(axis) {
            [] => size.to_string(),
            axes => format!("{size}@{}", names(axes)),
        };
        let sums = [("U", &sharding.unreduced), ("R", &sharding.reduced)];
        let sums = sums.iter().filter(|(_, axes)| !axes.is_empty());
        let sums = crate::joined(sums.map(|(kind, axes)| format!("{kind}:{}", names(axes))), ", ");
        let sizes = crate::joined(shape.iter().enumerate().map(size), ",");
        if sums.is_empty() { format!("[{sizes}]") } else { format!("[{sizes}]{{{sums}}}") }
    }
}

impl Type {
    #[inline]
    pub fn placement(&self) -> Placement {
        self.label.0
    }

    pub fn set_placement(&mut self, placement: Placement) {
        self.label = Incidental(placement);
    }

    pub fn with_placement(mut self, placement: Placement) -> Self {
        self.set_placement(placement);
        self
    }

    /// With only that part of its placement which a trace may depend on.
    pub fn as_traced(&self) -> Self {
        self.clone().with_placement(self.placement().typed())
    }
}

/// A placement as a field of a type. Types that differ only in it are equal, and share their code.
#[derive(Clone, Copy, Debug, Default)]
pub struct Incidental(pub Placement);

impl PartialEq for Incidental {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Incidental {}

impl Hash for Incidental {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}
