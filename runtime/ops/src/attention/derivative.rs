//! Derivatives as parameters: which ones have been taken of an operation, and how to compute them.

use ferrax_ir::transform::{Dual, backward, inverted, jvp, linearize, merged, picked, placed};
use ferrax_ir::{Array, Cx, Field, Label, Param, Result, ensure, spelled};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Adds a tangent of each varying operand, and gives those of the results.
    Forward,
    /// Adds a cotangent of each result, and gives those of the varying operands.
    Reverse,
}

spelled!(Mode { Forward: "jvp", Reverse: "vjp" });

#[derive(Clone)]
pub struct Derivative {
    pub mode: Mode,
    /// For each operand so far.
    pub varying: Vec<bool>,
}

impl Derivative {
    pub(super) fn transposed(self) -> Self {
        Self {
            mode: if self.mode == Mode::Forward { Mode::Reverse } else { Mode::Forward },
            ..self
        }
    }
}

impl Field for Derivative {
    fn to_param(&self) -> Param {
        Param::List(vec![self.mode.to_param(), self.varying.to_param()])
    }

    fn from_param(param: &Param) -> Option<Self> {
        let Param::List(parts) = param else { return None };
        let [mode, varying] = &parts[..] else { return None };
        Some(Self { mode: Field::from_param(mode)?, varying: Field::from_param(varying)? })
    }
}

/// For each operand and each result after the `derivatives`, the one of the `primals` that it is
/// shaped like. The function's own result is like its first operand.
pub fn signature<T: Clone>(
    derivatives: &[Derivative],
    primals: Vec<T>,
) -> Result<(Vec<T>, Vec<T>)> {
    let (mut results, mut operands) = (primals[..1].to_vec(), primals);
    for Derivative { mode, varying } in derivatives {
        let (flags, count) = (varying.len(), operands.len());
        ensure!(flags == count, Type, "a derivative has {flags} flags for {count} operands.");
        ensure!(varying.contains(&true), Type, "a derivative needs an operand that varies.");
        let varying = picked(&operands, varying);
        operands.extend(match mode {
            Mode::Forward => varying,
            Mode::Reverse => std::mem::replace(&mut results, varying),
        });
    }
    Ok((operands, results))
}

pub type Differentiable<'a> = &'a dyn Fn(&Cx, &[Array]) -> Result<Vec<Array>>;

/// The `derivatives` of `function`.
pub fn evaluate(
    cx: &Cx,
    function: Differentiable<'_>,
    derivatives: &[Derivative],
    operands: &[Array],
) -> Result<Vec<Array>> {
    let Some((Derivative { mode, varying }, earlier)) = derivatives.split_last() else {
        return function(cx, operands);
    };
    let (primals, added) = operands.split_at(varying.len());
    if *mode == Mode::Forward {
        let pairs = primals.iter().cloned().zip(placed(varying, added.to_vec()));
        let duals = pairs.map(|(primal, tangent)| Dual { primal, tangent }).collect();
        let results =
            jvp(cx, Label::internal(), duals, |cx, x| evaluate(cx, function, earlier, &x))?;
        return results.iter().map(|result| result.dense_tangent(cx)).collect();
    }
    let (chosen, fixed) = (picked(primals, varying), picked(primals, &inverted(varying)));
    let (_, linear) = linearize(cx, Label::internal(), chosen.clone(), |cx, chosen| {
        Ok((evaluate(cx, function, earlier, &merged(varying, chosen, fixed))?, 0))
    })?;
    let pulled = backward(cx, &linear, added.iter().cloned().map(Some).collect())?;
    pulled.iter().zip(&chosen).map(|(cotangent, x)| cx.or_zeros(cotangent, x.ty())).collect()
}
