//! Brings attention into the one form that a backend's routine has to take: all numbers of one wide
//! dtype, and after the scale at most one bias, any masks, and the score of a masked key. A bias that
//! has a cotangent is as large as the scores.

use ferrax_ir::{Array, Cx, DType, Op, Primitive, Result, Shape, Target};

use super::formula::MASKED;
use super::{Attention, Derivative, KEY, Mode, QUERY, SCALE};

/// A bias's cotangent is stored for every head, if that takes no more than so many working sets.
const MOST_WORKING_SETS: usize = 8;

impl Attention {
    /// The results by way of the backend's routine, or `None` if it does not claim that form.
    pub(super) fn bind_claimed(
        &self,
        cx: &Cx,
        target: &Target,
        operands: &[Array],
    ) -> Result<Option<Vec<Array>>> {
        let (primals, cotangent) = operands.split_at(self.primals(operands.len()));
        let (primals, fill) = primals.split_at(primals.len() - usize::from(self.takes_fill));
        let (masks, biases): (Vec<_>, Vec<_>) =
            primals[SCALE + 1..].iter().partition(|x| x.dtype() == DType::Bool);
        let varying = match &self.derivatives[..] {
            [] => None,
            [Derivative { mode: Mode::Reverse, varying }] => Some(varying),
            _ => return Ok(None),
        };
        let varies = |at: usize| varying.is_some_and(|varying| varying.get(at) == Some(&true));
        let is_learned = (SCALE + 1..primals.len()).any(varies);
        if varies(SCALE) || varies(primals.len()) || is_learned && biases.len() > 1 {
            return Ok(None);
        }

        let (query, wide) = (operands[QUERY].shape().sizes(), operands[QUERY].dtype().arithmetic());
        let (rank, widened) = (query.len() - 3, |x: &Array| cx.convert(x, wide, false));
        let mut arrays = primals[..=SCALE].iter().map(widened).collect::<Result<Vec<_>>>()?;
        arrays.extend(
            biases
                .into_iter()
                .map(widened)
                .reduce(|sum, bias| cx.add(&sum?, &bias?))
                .transpose()?,
        );
        if is_learned {
            let keys = operands[KEY].shape().sizes()[rank];
            let scores = [&query[..rank], &[query[rank + 1], query[rank], keys]].concat();
            let (bias, room) =
                (&mut arrays[SCALE + 1], MOST_WORKING_SETS * target.working_bytes / wide.bytes());
            if scores.iter().product::<usize>() > room.max(bias.ty().elements()) {
                return Ok(None);
            }
            *bias = cx.broadcast(bias, &Shape::of(&scores))?;
        }
        arrays.extend(masks.into_iter().cloned());
        arrays.push(match fill {
            [fill] => widened(fill)?,
            _ => cx.reshape(&Array::literal(MASKED, wide), Shape::of(&vec![1; query.len()]))?,
        });
        let flag = |at| if at < SCALE { varies(at) } else { at == SCALE + 1 && is_learned };
        let reverse = varying.map(|_| Derivative {
            mode: Mode::Reverse,
            varying: (0..arrays.len()).map(flag).collect(),
        });
        arrays.extend(cotangent.first().map(widened).transpose()?);
        let op: Op = Self {
            takes_fill: true,
            return_residual: self.return_residual,
            ..self.with_derivatives(&[], reverse)
        }
        .into();
        if !(target.claims)(&op, &arrays.iter().map(Array::ty).collect::<Vec<_>>()) {
            return Ok(None);
        }
        let types = self.infer(&operands.iter().map(Array::ty).collect::<Vec<_>>())?;
        let results = cx.bind_all(op, &arrays)?.into_iter().zip(types);
        let narrowed =
            results.map(|(x, ty)| cx.convert(&cx.sum_to_shape(&x, &ty.shape)?, ty.dtype, ty.weak));
        narrowed.collect::<Result<_>>().map(Some)
    }
}
