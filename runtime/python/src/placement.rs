//! Placements by number. The package knows which sharding each stands for.

use std::sync::Arc;

use ferrax_runtime::ir::placement::{
    self, Constrain, InspectPlacement, Inspector, Mesh, MeshAxes, MeshAxis, Placement, Sharding,
};
use ferrax_runtime::ir::primitives::Code;
use ferrax_runtime::ir::{self, bail, ensure};
use ferrax_runtime::state::{self, Scope};
use ferrax_runtime::{Destinations, EAGER};
use pyo3::prelude::*;

use crate::array::{AnyOperand, Wrapped};
use crate::context::{current, within};
use crate::error::{Failure, Outcome};
use crate::program::Program;

/// A placement as Python passes it.
#[derive(Clone, Copy)]
pub struct Numbered(pub Placement);

impl<'py> FromPyObject<'_, 'py> for Numbered {
    type Error = Failure;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> Outcome<Self> {
        let number = object.extract()?;
        let unknown = || ir::Error::Value(format!("there is no placement {number}."));
        Ok(Self(Placement::numbered(number).ok_or_else(unknown)?))
    }
}

/// The devices, the spec, and the unreduced and the reduced axes.
type Layout = (Vec<i64>, Vec<Vec<usize>>, Vec<usize>, Vec<usize>);

/// Each of the mesh's `axes` is a name, a size, and whether it is explicit.
#[pyfunction]
pub fn new_placement(
    key: usize,
    axes: Vec<(String, usize, bool)>,
    layout: Layout,
) -> Outcome<usize> {
    let (devices, spec, unreduced, reduced) = layout;
    let fits = spec.iter().chain([&unreduced, &reduced]).flatten().all(|axis| *axis < axes.len());
    ensure!(fits, Value, "a sharding names an axis that its mesh lacks.");
    ensure!(axes.iter().all(|axis| axis.1 > 0), Value, "an array needs a mesh that has devices.");
    let axis = |(name, size, is_explicit): (String, _, _)| MeshAxis {
        name: name.into(),
        size,
        is_explicit,
    };
    let sharding = Sharding {
        mesh: Arc::new(Mesh { key, axes: axes.into_iter().map(axis).collect() }),
        devices: devices.into(),
        spec: spec.into_iter().map(MeshAxes::from).collect(),
        unreduced: unreduced.into(),
        reduced: reduced.into(),
    };
    Ok(Placement::new(sharding)?.number())
}

/// The key of its mesh, and its layout.
#[pyfunction]
pub fn read_placement(placement: Numbered) -> Outcome<(usize, Layout)> {
    let Some(Sharding { mesh, devices, spec, unreduced, reduced }) = placement.0.sharding() else {
        bail!(Value, "the placement 0 stands for none.")
    };
    let spec = spec.iter().map(|axes| axes.to_vec()).collect();
    Ok((mesh.key, (devices.to_vec(), spec, unreduced.to_vec(), reduced.to_vec())))
}

#[pyfunction]
pub fn uses_placements() -> bool {
    placement::uses_placements()
}

/// All of an array on the device with this number.
#[pyfunction]
pub fn device_placement(number: i64) -> Outcome<usize> {
    Ok(Placement::on_device(number)?.number())
}

/// The arguments are the fields of [`Constrain`].
#[pyfunction]
#[pyo3(signature = (array, to, open, is_hint = false))]
pub fn constrain(
    py: Python<'_>,
    array: AnyOperand,
    to: Numbered,
    open: Vec<usize>,
    is_hint: bool,
) -> Outcome<Wrapped> {
    let rank = array.0.rank();
    ensure!(open.iter().all(|axis| *axis < rank), Value, "{} lacks {open:?}.", array.0.ty());
    Ok(Wrapped(current(py).apply(Constrain { open, is_hint, ..Constrain::to(to.0) }, &[&array.0])?))
}

struct Callback(Py<PyAny>);

impl Inspector for Callback {
    fn inspect(&self, placement: Placement) -> ir::Result<()> {
        within(&EAGER, |py| Ok(self.0.call1(py, (placement.number(),)).map(drop)?))
    }
}

/// Has `callback` called with the placement of a traced array, once that is known.
#[pyfunction]
pub fn inspect_placement(py: Python<'_>, array: AnyOperand, callback: Py<PyAny>) -> Outcome<()> {
    // Runs look for this operation only once there is a placement.
    Placement::on_device(-1)?;
    let inspector = Code::<dyn Inspector>::new(Arc::new(Callback(callback)));
    current(py).apply(InspectPlacement { inspector }, &[&array.0])?;
    Ok(())
}

/// The placements of a Program's results, for those of its own inputs.
#[pyfunction]
pub fn foresee_placements(program: &Program, inputs: Vec<Numbered>) -> Outcome<Vec<usize>> {
    let captured = program.0.captured.iter().map(|array| array.ty().placement());
    let inputs: Vec<_> = captured.chain(inputs.iter().map(|input| input.0)).collect();
    let count = program.0.program.inputs.len();
    ensure!(inputs.len() == count, Value, "a Program of {count} inputs got {}.", inputs.len());
    let results = Destinations::foreseen(&program.0.program, &inputs)?;
    Ok(results.into_iter().map(Placement::number).collect())
}

/// `mesh` is where this thread's results go. `context` stands for all the meshes that are current.
#[pyfunction]
pub fn set_meshes(mesh: Numbered, context: u32) -> Outcome<()> {
    Ok(state::update(Scope::Thread, |state| state.meshes = (mesh.0, context))?)
}
