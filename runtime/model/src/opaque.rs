//! The operations that the host runs, as version 1 spells them.

use std::collections::BTreeMap;

use ferrax_ir::primitives::Code;
use ferrax_ir::{Array, Cx, Op, Result, Value, bail};
use ferrax_runtime::Runtime;
use ferrax_runtime::ops::linalg::*;
use ferrax_runtime::ops::{Fft, ForestPrediction, Signal};
use ferrax_trees::Predict;
use serde_json::{Map, Value as Json};

use crate::attribute::{Attributes, attributes, misread, spelled};

/// Attributes for the JSON file, and arrays, by role, for the safetensors file.
pub type Parts = (Map<String, Json>, Vec<(&'static str, Value)>);
pub type Tensors = BTreeMap<String, Value>;

pub const NAMES: [&str; 4] = ["factorize", "fft", "forest", "triangular_solve"];

spelled!(Signal, "complex, from_real or to_real" {
    Complex: "complex", FromReal: "from_real", ToReal: "to_real",
});

fn factorizations() -> [(&'static str, Op); 17] {
    let eig = |left_vectors, right_vectors| {
        Eig { left_vectors, right_vectors, vector_derivatives: false }.into()
    };
    let svd = |vectors, full_matrices| Svd { vectors, full_matrices }.into();
    [
        ("cholesky", Cholesky {}.into()),
        ("lu", Lu {}.into()),
        ("qr", Geqrf { pivoting: false }.into()),
        ("pivoted_qr", Geqrf { pivoting: true }.into()),
        ("reflect", Ormqr { adjoint: false }.into()),
        ("reflect_adjoint", Ormqr { adjoint: true }.into()),
        ("hessenberg", Hessenberg {}.into()),
        ("tridiagonal", Tridiagonal {}.into()),
        ("eigvalsh", Eigh { vectors: false }.into()),
        ("eigh", Eigh { vectors: true }.into()),
        ("svdvals", svd(false, false)),
        ("svd", svd(true, false)),
        ("full_svd", svd(true, true)),
        ("eigvals", eig(false, false)),
        ("eig", eig(false, true)),
        // Its right vectors come before the left ones.
        ("two_sided_eig", eig(true, true)),
        ("schur", Schur {}.into()),
    ]
}

pub fn describe(op: &Op) -> Result<Option<(&'static str, Parts)>> {
    let (name, attributes) = if let Some(forest) = op.downcast::<ForestPrediction>() {
        return Ok(Some(("forest", forest.routine().save()?)));
    } else if let Some(Fft { signal, inverse, length, scale, weight }) = op.downcast() {
        let length = length.require_fixed("saving an fft")?;
        let attributes = attributes!(
            "signal": *signal, "inverse": *inverse, "length": length, "scale": *scale, "weight": *weight,
        );
        ("fft", attributes)
    } else if let Some(&TriangularSolve { lower, transposed, unit_diagonal }) = op.downcast() {
        let attributes =
            attributes!("lower": lower, "transposed": transposed, "unit_diagonal": unit_diagonal);
        ("triangular_solve", attributes)
    } else {
        let is_same = |(kind, known): &(&str, Op)| known == op && *kind != "two_sided_eig";
        let Some((kind, _)) = factorizations().into_iter().find(is_same) else { return Ok(None) };
        ("factorize", Map::from_iter([("kind".into(), kind.into())]))
    };
    Ok(Some((name, (attributes, Vec::new()))))
}

struct Kind(Op);

impl crate::attribute::Attribute for Kind {
    fn write(&self) -> Json {
        self.0.name().into()
    }

    fn read(json: &Json) -> Result<Self> {
        let found = factorizations().into_iter().find(|(kind, _)| json == kind);
        found.map_or_else(|| misread("a kind of factorization", json), |(_, op)| Ok(Self(op)))
    }
}

/// Checks all that the file says of one of the [`NAMES`], and binds the operation.
pub fn load(
    cx: &Cx,
    name: &str,
    entries: &Map<String, Json>,
    tensors: &Tensors,
    operands: &[Array],
) -> Result<Vec<Array>> {
    if name == "forest" {
        let predict = Predict::load(entries, tensors, &Runtime)?;
        let op = ForestPrediction::new(Code::new(predict.forest.clone()), &predict);
        return cx.bind_all(op, operands);
    }
    if !tensors.is_empty() {
        bail!(Value, "it takes no tensors of its own.");
    }
    let mut attributes = Attributes::new(entries);
    let op = match name {
        "factorize" => attributes.get::<Kind>("kind")?.0,
        "fft" => Op::from(Fft {
            signal: attributes.get("signal")?,
            inverse: attributes.get("inverse")?,
            length: attributes.get::<usize>("length")?.into(),
            scale: attributes.get("scale")?,
            weight: attributes.get("weight")?,
        }),
        _ => Op::from(TriangularSolve {
            lower: attributes.get("lower")?,
            transposed: attributes.get("transposed")?,
            unit_diagonal: attributes.get("unit_diagonal")?,
        }),
    };
    attributes.finish()?;
    let mut results = cx.bind_all(op.clone(), operands)?;
    if op.downcast::<Eig>().is_some_and(|eig| eig.left_vectors) {
        results.swap(1, 2);
    }
    Ok(results)
}
