//! The opaque operations that can be saved: those whose code is Rust, and whose state is data.

use std::any::Any;
use std::collections::BTreeMap;

use ferrax_ir::primitives::Opaque;
use ferrax_ir::{Array, Cx, Result, Value, bail};
use ferrax_linalg::{Factorization, Factorize, Fourier, Signal, TriangularSolve};
use ferrax_runtime::Runtime;
use ferrax_trees::Predict;
use serde_json::{Map, Value as Json};

use crate::attribute::{Attributes, attributes, spelled};

/// Attributes for the JSON file, and arrays, by role, for the safetensors file.
pub type Parts = (Map<String, Json>, Vec<(&'static str, Value)>);
pub type Tensors = BTreeMap<String, Value>;

trait Saved: Opaque {
    const NAME: &'static str;

    fn save(&self) -> Result<Parts>;

    /// Checks all that the file says, and the operands, and binds the operation.
    fn load(node: Loading<'_>) -> Result<Vec<Array>>;
}

pub struct Loading<'a> {
    pub cx: &'a Cx,
    pub attributes: &'a Map<String, Json>,
    pub tensors: &'a Tensors,
    pub operands: &'a [Array],
}

impl Loading<'_> {
    /// For an operation that is all in its attributes.
    fn read<T>(&self, read: impl FnOnce(&mut Attributes<'_>) -> Result<T>) -> Result<T> {
        if !self.tensors.is_empty() {
            bail!(Value, "it takes no tensors of its own.");
        }
        let mut attributes = Attributes::new(self.attributes);
        let operation = read(&mut attributes)?;
        attributes.finish().map(|()| operation)
    }

    fn exactly<const N: usize>(&self) -> Result<&[Array; N]> {
        let count = self.operands.len();
        self.operands.try_into().or_else(|_| bail!(Value, "it takes {N} inputs, but has {count}."))
    }
}

pub struct Kind {
    pub name: &'static str,
    save: fn(&dyn Any) -> Option<Result<Parts>>,
    pub load: fn(Loading<'_>) -> Result<Vec<Array>>,
}

const fn kind<T: Saved>() -> Kind {
    Kind { name: T::NAME, save: |code| code.downcast_ref().map(T::save), load: T::load }
}

const KINDS: &[Kind] =
    &[kind::<Factorize>(), kind::<Fourier>(), kind::<Predict>(), kind::<TriangularSolve>()];

pub fn find(name: &str) -> Option<&'static Kind> {
    KINDS.iter().find(|kind| kind.name == name)
}

pub fn describe(code: &dyn Opaque) -> Result<Option<(&'static str, Parts)>> {
    let described = |kind: &Kind| Some((kind.save)(code)?.map(|parts| (kind.name, parts)));
    KINDS.iter().find_map(described).transpose()
}

spelled!(Factorization, "a kind of factorization" {
    Cholesky: "cholesky", Lu: "lu", Qr: "qr", PivotedQr: "pivoted_qr", Reflect: "reflect",
    ReflectAdjoint: "reflect_adjoint", Hessenberg: "hessenberg", Tridiagonal: "tridiagonal",
    Eigvalsh: "eigvalsh", Eigh: "eigh", Svdvals: "svdvals", Svd: "svd", FullSvd: "full_svd",
    Eigvals: "eigvals", Eig: "eig", TwoSidedEig: "two_sided_eig", Schur: "schur",
});

impl Saved for Factorize {
    const NAME: &'static str = "factorize";

    fn save(&self) -> Result<Parts> {
        let Self { kind, host: _ } = *self;
        Ok((attributes!("kind": kind), Vec::new()))
    }

    fn load(node: Loading<'_>) -> Result<Vec<Array>> {
        let kind: Factorization = node.read(|attributes| attributes.get("kind"))?;
        kind.bind(node.cx, &Runtime, node.operands)
    }
}

spelled!(Signal, "complex, from_real or to_real" {
    Complex: "complex", FromReal: "from_real", ToReal: "to_real",
});

impl Saved for Fourier {
    const NAME: &'static str = "fft";

    fn save(&self) -> Result<Parts> {
        let Self { signal, inverse, length, scale, weight, host: _ } = *self;
        let attributes = attributes!(
            "signal": signal, "inverse": inverse, "length": length, "scale": scale, "weight": weight,
        );
        Ok((attributes, Vec::new()))
    }

    fn load(node: Loading<'_>) -> Result<Vec<Array>> {
        let transform = node.read(|attributes| {
            Ok(Self {
                host: &Runtime,
                signal: attributes.get("signal")?,
                inverse: attributes.get("inverse")?,
                length: attributes.get("length")?,
                scale: attributes.get("scale")?,
                weight: attributes.get("weight")?,
            })
        })?;
        let [x] = node.exactly()?;
        Ok(vec![transform.bind(node.cx, x)?])
    }
}

impl Saved for TriangularSolve {
    const NAME: &'static str = "triangular_solve";

    fn save(&self) -> Result<Parts> {
        let Self { lower, transposed, unit_diagonal, host: _ } = *self;
        let attributes =
            attributes!("lower": lower, "transposed": transposed, "unit_diagonal": unit_diagonal);
        Ok((attributes, Vec::new()))
    }

    fn load(node: Loading<'_>) -> Result<Vec<Array>> {
        let solve = node.read(|attributes| {
            Ok(Self {
                host: &Runtime,
                lower: attributes.get("lower")?,
                transposed: attributes.get("transposed")?,
                unit_diagonal: attributes.get("unit_diagonal")?,
            })
        })?;
        let [a, b] = node.exactly()?;
        Ok(vec![solve.bind(node.cx, a, b)?])
    }
}

impl Saved for Predict {
    const NAME: &'static str = "forest";

    fn save(&self) -> Result<Parts> {
        Self::save(self)
    }

    fn load(node: Loading<'_>) -> Result<Vec<Array>> {
        Self::load(node.attributes, node.tensors, &Runtime)?.bind(node.cx, node.operands)
    }
}
