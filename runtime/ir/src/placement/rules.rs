//! The placement of an operation's result. Each axis of it is divided as the axes of the operands
//! that it runs along. Where those disagree the first wins, and a mesh axis is used once.
//!
//! ```text
//! a: f32[8@x,4@y]   b: f32[4@y,6@y]   =>   matmul(a, b): f32[8@x,6@y]
//! ```

use super::{MeshAxes, Placement, Sharding};
use crate::{Dim, Form, Op, Result, Type};

/// An axis of the result that runs along an axis of an operand.
#[derive(Clone, Copy)]
pub struct Link {
    pub operand: usize,
    pub from: usize,
    pub to: usize,
}

impl Link {
    /// The axes `from` of an operand are, in order, the axes `to` of the result.
    pub fn all(
        operand: usize,
        from: impl IntoIterator<Item = usize>,
        to: impl IntoIterator<Item = usize>,
    ) -> impl Iterator<Item = Self> {
        from.into_iter().zip(to).map(move |(from, to)| Self { operand, from, to })
    }
}

/// The sharding of a result, while mesh axes are given to its axes.
pub(super) struct Draft<'a> {
    pub sharding: Sharding,
    shape: &'a [Dim],
}

impl<'a> Draft<'a> {
    pub fn new(mut sharding: Sharding, shape: &'a [Dim]) -> Self {
        sharding.spec.resize(shape.len(), MeshAxes::new());
        Self { sharding, shape }
    }

    /// Undivided, on the mesh of the first operand that is divided, or else of the first on a mesh.
    fn among(operands: &[&Type], shape: &'a [Dim]) -> Option<Self> {
        let placed = || operands.iter().filter_map(|ty| ty.placement().sharding());
        let lead = placed().min_by_key(|x| (!x.is_divided(), x.mesh.axes.is_empty()))?;
        let mut sharding = lead.replicated();
        if sharding.devices.is_empty()
            && let Some(other) = placed().find(|x| x.devices.len() == lead.mesh.size())
        {
            sharding.devices = other.devices.clone();
        }
        let common = |axes: fn(&Sharding) -> &MeshAxes| {
            let is_shared = |axis: &usize| placed().all(|other| axes(other).contains(axis));
            axes(lead).iter().copied().filter(is_shared).collect()
        };
        (sharding.unreduced, sharding.reduced) = (common(|x| &x.unreduced), common(|x| &x.reduced));
        Some(Self::new(sharding, shape))
    }

    fn parts(&self, axis: usize) -> usize {
        self.sharding.spec[axis].iter().map(|at| self.sharding.mesh.axes[*at].size).product()
    }

    /// Divides `axis` further, if the mesh axis is free and the size allows.
    pub fn divide(&mut self, axis: usize, along: usize) -> bool {
        let Sharding { mesh, spec, unreduced, reduced, .. } = &self.sharding;
        let parts = self.parts(axis) * mesh.axes[along].size;
        let is_free = !spec.iter().chain([unreduced, reduced]).any(|axes| axes.contains(&along));
        let fits = is_free && self.shape[axis].fixed().is_none_or(|size| size % parts == 0);
        self.sharding.spec[axis].extend(fits.then_some(along));
        fits
    }

    /// The sharding of `ty`, if its mesh axes mean the same here.
    pub fn source(&self, ty: &Type) -> Option<&'static Sharding> {
        ty.placement().sharding().filter(|other| other.mesh.is_like(&self.sharding.mesh))
    }

    fn follow(&mut self, operands: &[&Type], Link { operand, from, to }: Link) {
        let Some(source) = self.source(operands[operand]).filter(|_| to < self.shape.len()) else {
            return;
        };
        if let Some(more) = source.along(from).strip_prefix(&self.sharding.spec[to][..]) {
            more.iter().all(|along| self.divide(to, *along));
        }
    }

    /// A mesh axis cuts the elements, in row-major order, into some number of runs. It goes to the
    /// axis of the result where it does the same.
    fn follow_reshape(&mut self, operand: &Type) {
        let Some(source) = self.source(operand) else { return };
        let before = |shape: &[Dim], axis| shape[..axis].iter().fold(Dim::ONE, |a, b| &a * b);
        for from in 0..operand.rank() {
            let mut runs = before(&operand.shape, from);
            for &along in source.along(from) {
                let is_unit = operand.shape[from] == Dim::ONE;
                let found = (0..self.shape.len()).find(|&to| {
                    let (size, parts) = (&self.shape[to], Dim::from(self.parts(to)));
                    (*size == parts) == is_unit && &before(self.shape, to) * &parts == runs
                });
                found.map(|to| self.divide(to, along));
                runs = &runs * &source.mesh.axes[along].size.into();
            }
        }
    }

    /// As JAX spells it: with an entry for each axis on an explicit mesh. Otherwise it is as an
    /// operand has it, or as short as can be.
    pub fn finish(self, operands: &[&Type]) -> Result<Placement> {
        if self.sharding.mesh.has_explicit_axis() {
            return Placement::new(self.sharding);
        }
        let (rank, short) = (self.shape.len(), self.sharding.trimmed());
        let is_same = |placement: &Placement| {
            placement
                .sharding()
                .is_some_and(|x| x.spec.len() <= rank && x.clone().trimmed() == short)
        };
        let known = operands.iter().map(|ty| ty.placement()).find(is_same);
        known.map_or_else(|| Placement::new(short), Ok)
    }
}

/// As broadcasting pairs axes up.
fn trailing<'a>(at: usize, operand: &'a Type, result: &'a Type) -> impl Iterator<Item = Link> {
    Link::all(at, (0..operand.rank()).rev(), (0..result.rank()).rev())
        .filter(|link| operand.shape[link.from] == result.shape[link.to])
}

/// For an operation that says nothing of its axes: those of equal size if the ranks are equal, and
/// otherwise the leading ones, which are nearly always a batch.
fn guessed(at: usize, operand: &Type, result: &Type) -> Vec<Link> {
    if operand.rank() == result.rank() {
        return trailing(at, operand, result).collect();
    }
    let shared = operand.shape.iter().zip(result.shape.iter()).take_while(|(a, b)| a == b).count();
    Link::all(at, 0..shared, 0..).collect()
}

fn links(op: &Op, operands: &[&Type], result: &Type) -> Vec<Link> {
    let (each, rank) = (|| operands.iter().copied().enumerate(), result.rank());
    let without = |axes: &[usize]| {
        Link::all(0, (0..operands[0].rank()).filter(|axis| !axes.contains(axis)), 0..).collect()
    };
    match if op.has_named_size() { Form::Named } else { op.form() } {
        Form::Elementwise(_) | Form::Broadcast => {
            each().flat_map(|(at, ty)| trailing(at, ty, result)).collect()
        }
        Form::Transpose { permutation } => Link::all(0, permutation.iter().copied(), 0..).collect(),
        Form::Slice { .. } | Form::Pad { .. } | Form::Concatenate { .. } => {
            each().flat_map(|(at, ty)| Link::all(at, 0..ty.rank(), 0..)).collect()
        }
        Form::Reduce { axes, .. } => without(axes),
        Form::ArgReduce { axis, .. } => without(&[axis]),
        Form::Matmul { .. } => {
            let right = (0..rank).filter(|axis| *axis != rank - 2);
            Link::all(0, 0..rank - 1, 0..).chain(Link::all(1, right.clone(), right)).collect()
        }
        Form::Gather { .. } => {
            let indices = each().skip(1).flat_map(|(at, ty)| Link::all(at, 0..ty.rank(), 0..));
            indices.chain(Link::all(0, (0..operands[0].rank()).rev(), (0..rank).rev())).collect()
        }
        Form::Scatter { .. } => {
            each().take(2).flat_map(|(at, x)| trailing(at, x, result)).collect()
        }
        _ => (op.links(operands))
            .unwrap_or_else(|| each().flat_map(|(at, ty)| guessed(at, ty, result)).collect()),
    }
}

/// For an operation with no body.
pub(super) fn of_result(op: &Op, operands: &[&Type], result: &Type) -> Result<Placement> {
    let Some(mut draft) = Draft::among(operands, &result.shape) else { return Ok(Placement::NONE) };
    if op.downcast::<crate::primitives::Reshape>().is_some() {
        draft.follow_reshape(operands[0]);
    } else {
        links(op, operands, result).into_iter().for_each(|link| draft.follow(operands, link));
    }
    draft.finish(operands)
}

/// For an array that may be any of these, which have one shape.
pub(super) fn merged(choices: &[&Type]) -> Result<Placement> {
    let first = choices[0];
    let Some(mut draft) = Draft::among(choices, &first.shape) else { return Ok(Placement::NONE) };
    let links = (0..choices.len()).flat_map(|at| Link::all(at, 0..first.rank(), 0..));
    links.for_each(|link| draft.follow(choices, link));
    draft.finish(choices)
}

/// Whether an elementwise result is divided along each explicit axis as its operand is. If not,
/// another operand has disagreed.
pub fn keeps_explicit_axes(operand: &Type, result: &Type) -> bool {
    let typed = |ty: &Type| ty.placement().typed().sharding();
    let (Some(old), Some(new)) = (typed(operand), typed(result)) else { return true };
    let is_kept = |link: Link| new.along(link.to).starts_with(old.along(link.from));
    old.mesh != new.mesh || trailing(0, operand, result).all(is_kept)
}
