//! Every primitive, by its name. The registry is open: [`primitive!`](crate::primitive) adds to it
//! from any crate that is linked in.

use std::sync::LazyLock;

#[doc(hidden)]
pub use inventory::submit;
use rustc_hash::FxHashMap;

use crate::primitives::all_pointwise;
use crate::{Op, Param, Result, bail};

type Build = fn(&[(&str, Param)]) -> Result<Op>;

#[doc(hidden)]
pub struct Registration {
    pub name: &'static str,
    pub build: Build,
}

inventory::collect!(Registration);

enum Maker {
    Constant(Op),
    WithParams(Build),
}

static MAKERS: LazyLock<FxHashMap<&str, Maker>> = LazyLock::new(|| {
    let constants = all_pointwise().map(|row| (row.name, Maker::Constant(row.into())));
    let others = inventory::iter::<Registration>().map(|x| (x.name, Maker::WithParams(x.build)));
    let mut makers = FxHashMap::default();
    for (name, maker) in constants.chain(others) {
        assert!(makers.insert(name, maker).is_none(), "two primitives are called `{name}`");
    }
    makers
});

/// In alphabetical order.
pub fn names() -> Vec<&'static str> {
    let mut names: Vec<_> = MAKERS.keys().copied().collect();
    names.sort_unstable();
    names
}

/// The operation with this name and these parameters.
pub fn build(name: &str, params: &[(&str, Param)]) -> Result<Op> {
    match MAKERS.get(name) {
        Some(Maker::Constant(op)) => Ok(op.clone()),
        Some(Maker::WithParams(build)) => build(params),
        None => bail!(Value, "there is no primitive called `{name}`."),
    }
}
