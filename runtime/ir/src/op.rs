//! What a primitive is: a name, parameters, and one rule for each transformation.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use crate::host::Host;
use crate::param::ByAddress;
use crate::placement::Link;
use crate::recognize::Recognizer;
use crate::transform::{Axis, Batched, Dual, Operand, Recorder};
use crate::{
    Array, Cx, Form, Literal, Param, Params, Program, Result, Tangent, Target, Type, Value, bail,
};

/// Implemented by the `primitive!` macro.
pub trait Described {
    fn name(&self) -> &'static str;
    fn params(&self) -> Params;
    /// The parameters that may be left out, with the values that they then have.
    fn defaults(&self) -> Params {
        Params::new()
    }
    /// Whether a parameter, or anything in a body, has a named size.
    fn has_named_size(&self) -> bool {
        false
    }
    /// Whether a parameter is a [`Code`](crate::primitives::Code), which no cache may keep.
    fn holds_code(&self) -> bool {
        false
    }
    /// The same primitive with other parameters.
    fn rebuild(&self, params: &[(&str, Param)]) -> Result<Op>;
}

/// What takes the place of a transient operation before a Program is compiled.
pub enum Inline<'a> {
    Operands,
    Body(&'a Program),
    Literal(Literal),
}

/// An operation cut down to the results that are used.
pub struct Pruned {
    pub op: Op,
    pub operands: Vec<bool>,
    pub results: Vec<bool>,
}

/// Rules take `op`, which is `self` ready to be bound again, and the context below the
/// transformation. Their operands have passed `infer`.
pub trait Primitive: Described + Any + Send + Sync {
    /// Checks the operands, and gives the types of the results.
    fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>>;

    /// Whether `infer` says what [varies](crate::Varying). Otherwise a result varies as its body's
    /// output does or, without a body, wherever an operand does.
    fn infers_varying(&self) -> bool {
        false
    }

    /// For a named operation, which axes of its result run along which of its operands. Shardings
    /// follow these. Without them, axes are paired by their sizes.
    fn links(&self, _operands: &[&Type]) -> Option<Vec<Link>> {
        None
    }

    /// Asked only when all sizes are fixed.
    fn form(&self) -> Form<'_> {
        Form::Named
    }

    /// Whether [lowering](crate::lower) replaces the operation with its decomposition, unless the
    /// backend claims it. A named operation for which this is false is [run](Self::run).
    fn decomposes(&self, _target: &Target, _operands: &[&Type]) -> bool {
        matches!(self.form(), Form::Named)
    }

    /// The same results from simpler operations, which may be named too. It comes after all
    /// transformations, so it need not have a derivative, and all sizes are fixed.
    fn decompose(&self, _cx: &Cx, _target: &Target, _operands: &[Array]) -> Result<Vec<Array>> {
        bail!(Unsupported, "`{}` has no decomposition.", self.name())
    }

    /// What looks through a Program that has this operation for the larger ones that it helps to spell.
    fn recognizer(&self) -> Option<Recognizer> {
        None
    }

    /// Computes a named operation on the host, giving dense arrays of the types in `results`.
    ///
    /// Unless the operation holds code, this may fail only for want of memory or by Stop, and takes
    /// no longer than factorizing its operands would. Runs with donated inputs count on that.
    fn run(
        &self,
        _host: &dyn Host,
        _operands: Vec<Value>,
        _results: &[Type],
    ) -> Result<Vec<Value>> {
        bail!(Unsupported, "`{}` has no code for the host.", self.name())
    }

    /// What [`run`](Self::run) computes, if a compiler may have code of its own for that.
    fn matrix_routine(&self) -> Option<crate::MatrixRoutine> {
        None
    }

    /// For [`Form::Transient`]. An error says why the operation cannot run.
    fn inline(&self) -> Result<Inline<'_>> {
        bail!(Unsupported, "`{}` cannot be compiled.", self.name())
    }

    fn programs(&self) -> Vec<&Program> {
        Vec::new()
    }

    fn has_effects(&self) -> bool {
        self.programs().into_iter().any(Program::has_effects)
    }

    /// An operation that gives the sum of this one's only result along `axis`, for no more work.
    fn summed_along(&self, _axis: usize) -> Option<Op> {
        None
    }

    /// Whether this acts along the named axis `name`, even with no batched operand.
    fn uses_axis(&self, name: &str) -> bool {
        let mut equations = self.programs().into_iter().flat_map(|program| &program.equations);
        equations.any(|equation| equation.op.uses_axis(name))
    }

    /// The tangent of a lone floating or complex `result`. It may be smaller than the result, by
    /// broadcasting. The default suits an operation that is linear in all operands together.
    fn tangent(&self, cx: &Cx, op: &Op, operands: &[Dual], _result: &Array) -> Result<Tangent> {
        let tangents: Vec<_> =
            operands.iter().map(|x| x.dense_tangent(cx)).collect::<Result<_>>()?;
        Ok(cx.bind_all(op.clone(), &tangents)?.pop())
    }

    /// Results with their tangents. Primitives with one result define `tangent` instead.
    fn jvp(&self, cx: &Cx, op: &Op, operands: &[Dual]) -> Result<Vec<Dual>> {
        let primals: Vec<_> = operands.iter().map(|x| &x.primal).collect();
        let with_tangent = |primal: Array| {
            let varies = primal.dtype().is(crate::Kinds::INEXACT);
            let cx = &cx.deriving(self.name());
            let tangent = if varies { self.tangent(cx, op, operands, &primal)? } else { None };
            Ok(Dual { primal, tangent })
        };
        cx.bind(op, &primals)?.into_iter().map(with_tangent).collect()
    }

    /// Binds the operation when only some operands are known. Primitives with bodies separate what
    /// can run now from what must be recorded.
    fn split(&self, recorder: &Recorder, op: &Op, operands: &[&Array]) -> Result<Vec<Array>> {
        recorder.record(op, operands)
    }

    /// A cotangent for each linear operand; what is given for the others is ignored. One that is
    /// larger than its operand, by broadcasting, is summed down.
    fn transpose(
        &self,
        _cx: &Cx,
        _op: &Op,
        _operands: &[Operand],
        _cotangents: &[Tangent],
    ) -> Result<Vec<Tangent>> {
        not_linear(self.name())
    }

    /// Applies the operation to every example. Batched arrays have the examples on axis 0.
    fn batch(&self, cx: &Cx, op: &Op, axis: &Axis, operands: &[Batched]) -> Result<Vec<Batched>>;

    /// Drops work inside the operation that the `used` results do not need.
    fn prune(&self, _used: &[bool]) -> Option<Pruned> {
        None
    }
}

/// The error of a `transpose` rule whose linear operands it cannot take.
pub fn not_linear<T>(name: &str) -> Result<T> {
    bail!(
        Unsupported,
        "cannot transpose `{name}`, which is not linear in these operands.\n\
         Fix: a function given to linear_transpose, and the tangent part of a custom_jvp rule, \
         must be linear."
    )
}

/// A primitive with its parameters.
#[derive(Clone)]
pub enum Op {
    Static(&'static dyn Primitive),
    Shared(Arc<dyn Primitive>),
}

impl Op {
    pub fn downcast<T: Primitive>(&self) -> Option<&T> {
        (&**self as &dyn Any).downcast_ref()
    }

    /// Whether this operation passes `test`, or one in its bodies does, at any depth.
    pub(crate) fn contains(&self, test: fn(&Self) -> bool) -> bool {
        let in_body = |body: &Program| {
            let look = || Ok(body.equations.iter().any(|equation| equation.op.contains(test)));
            body.derived(("contains", test as usize), look, |_| true).is_ok_and(|found| *found)
        };
        test(self) || self.programs().into_iter().any(in_body)
    }

    /// The operation with each parameter that is not a list rewritten.
    pub(crate) fn map_params(&self, mut leaf: impl FnMut(Param) -> Result<Param>) -> Result<Self> {
        let params =
            self.params().into_iter().map(|(name, param)| Ok((name, param.map(&mut leaf)?)));
        self.rebuild(&params.collect::<Result<Vec<_>>>()?)
    }

    pub(crate) fn map_programs(
        &self,
        mut change: impl FnMut(&Program) -> Result<Program>,
    ) -> Result<Self> {
        if self.programs().is_empty() {
            return Ok(self.clone());
        }
        self.map_params(|param| match param {
            Param::Program(ByAddress(body)) => {
                Ok(Param::Program(ByAddress(Arc::new(body.with_room(|| change(&body))?))))
            }
            other => Ok(other),
        })
    }
}

impl Deref for Op {
    type Target = dyn Primitive;

    fn deref(&self) -> &Self::Target {
        match self {
            Self::Static(primitive) => *primitive,
            Self::Shared(primitive) => &**primitive,
        }
    }
}

impl<T: Primitive> From<&'static T> for Op {
    fn from(primitive: &'static T) -> Self {
        Self::Static(primitive)
    }
}

/// Bodies and callbacks compare by address.
impl PartialEq for Op {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name() && self.params() == other.params()
    }
}

impl Eq for Op {}

impl Hash for Op {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
        self.params().iter().for_each(|(_, param)| param.hash(state));
    }
}
