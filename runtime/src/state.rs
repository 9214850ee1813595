//! `JitState`: the options that dispatch depends on, for the process and for each thread.
//!
//! A thread's own field wins where it is set. Extra contexts are the exception: both apply. A new
//! thread sees the global state, and never the overrides of the thread that started it.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ferrax_ir::placement::Placement;
use ferrax_ir::{Device, Result};

use crate::options::{Options, Setting};

/// A host's object, which the runtime only holds.
pub type Object = Arc<dyn Any + Send + Sync>;
pub type Initializer = Arc<dyn Fn() -> Result<()> + Send + Sync>;

#[derive(Clone, Default)]
pub struct JitState {
    /// Those of [`Options::ALL`] that are set.
    pub options: BTreeMap<&'static str, Setting>,
    pub default_device: Option<Device>,
    /// Names the default device, if that is a CPU device other than the first.
    pub default_placement: Placement,
    /// Where results go under the current mesh, and a number for all that is current of meshes.
    /// Only a thread has these.
    pub meshes: (Placement, u32),
    /// Part of every cache key.
    pub extra_jit_context: Option<Object>,
    /// Called after each top-level call of a jitted function.
    pub post_hook: Option<Object>,
}

#[derive(Clone, Copy)]
pub enum Scope {
    Global,
    Thread,
}

/// Where results go that no operand places.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Surroundings {
    pub mesh: Placement,
    pub device: Placement,
}

/// The two states combined.
pub struct Resolved {
    pub options: Options,
    pub default_device: Option<Device>,
    pub surroundings: Surroundings,
    /// Part of every cache key. It is 0 without a mesh.
    pub mesh_context: u32,
    /// The global one, then the thread's.
    pub extra_jit_contexts: [Option<Object>; 2],
    pub post_hook: Option<Object>,
    version: u64,
}

impl Resolved {
    pub fn x64(&self) -> bool {
        self.options.enable_x64
    }
}

struct Global {
    state: JitState,
    initializer: Option<Initializer>,
}

static GLOBAL: Mutex<Global> = Mutex::new(Global {
    state: JitState {
        options: BTreeMap::new(),
        default_device: None,
        default_placement: Placement::NONE,
        meshes: (Placement::NONE, 0),
        extra_jit_context: None,
        post_hook: None,
    },
    initializer: None,
});
/// Counts changes to `GLOBAL`, so that a thread can tell without a lock that its copy is current.
static VERSION: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static LOCAL: RefCell<JitState> = RefCell::default();
    static RESOLVED: RefCell<Option<Rc<Resolved>>> = const { RefCell::new(None) };
    static INITIALIZED: Cell<bool> = const { Cell::new(false) };
}

fn global() -> MutexGuard<'static, Global> {
    GLOBAL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sets the function that runs once on each thread, when that thread first uses its own state.
pub fn on_thread_init(initializer: Option<Initializer>) {
    let previous = std::mem::replace(&mut global().initializer, initializer);
    drop(previous);
}

fn initialize(scope: Scope) -> Result<()> {
    // The flag is set first, so that the initializer can use the state without running again.
    if matches!(scope, Scope::Global) || INITIALIZED.replace(true) {
        return Ok(());
    }
    let initializer = global().initializer.clone();
    initializer.map_or(Ok(()), |initializer| initializer())
}

pub fn get(scope: Scope) -> Result<JitState> {
    initialize(scope)?;
    Ok(match scope {
        Scope::Global => global().state.clone(),
        Scope::Thread => LOCAL.with_borrow(JitState::clone),
    })
}

/// `change` runs under a lock, so it should return any object that it replaces, not drop it.
pub fn update<T>(scope: Scope, change: impl FnOnce(&mut JitState) -> T) -> Result<T> {
    initialize(scope)?;
    let result = match scope {
        Scope::Global => {
            let result = change(&mut global().state);
            VERSION.fetch_add(1, Ordering::Release);
            result
        }
        Scope::Thread => LOCAL.with_borrow_mut(change),
    };
    drop(RESOLVED.take());
    Ok(result)
}

#[inline]
pub fn resolved() -> Result<Rc<Resolved>> {
    let version = VERSION.load(Ordering::Acquire);
    match RESOLVED.with_borrow(|cached| cached.clone().filter(|state| state.version == version)) {
        Some(state) => Ok(state),
        None => resolve(version),
    }
}

#[cold]
fn resolve(version: u64) -> Result<Rc<Resolved>> {
    let (local, global) = (get(Scope::Thread)?, get(Scope::Global)?);
    let options = (global.options.iter().chain(&local.options))
        .fold(Options::default(), |all, (name, setting)| all.with(name, *setting).unwrap_or(all));
    let device = if local.default_device.is_some() { &local } else { &global }.default_placement;
    let state = Rc::new(Resolved {
        surroundings: Surroundings { mesh: local.meshes.0, device },
        mesh_context: local.meshes.1,
        options,
        default_device: local.default_device.or(global.default_device),
        extra_jit_contexts: [global.extra_jit_context, local.extra_jit_context],
        post_hook: local.post_hook.or(global.post_hook),
        version,
    });
    drop(RESOLVED.replace(Some(state.clone())));
    Ok(state)
}
