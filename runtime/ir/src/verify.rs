//! The verifier of Programs, and the switch that it shares with the verifier of loop kernels.
//!
//! They look for faults in ferrax's own passes, not in users' input. So they run only where
//! `FERRAX_VERIFY=1`, as in the tests, and they panic, which no fallback can mistake for an error.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::stack::with_room;
use crate::{Atom, Equation, Program, Var, joined};

/// The first rule that is broken, if any.
pub type Verified = Result<(), String>;

pub struct Verifier(AtomicU64);

pub static PROGRAMS: Verifier = Verifier(AtomicU64::new(0));
pub static KERNELS: Verifier = Verifier(AtomicU64::new(0));

impl Verifier {
    /// If the switch is on, calls `verify` on what `pass` made.
    ///
    /// # Panics
    /// If that finds a fault.
    #[inline]
    pub fn after<T: std::fmt::Display>(&self, pass: &str, made: &T, verify: fn(&T) -> Verified) {
        static IS_ON: LazyLock<bool> =
            LazyLock::new(|| std::env::var_os("FERRAX_VERIFY").is_some_and(|value| value == "1"));
        if *IS_ON {
            if let Err(fault) = verify(made) {
                // A Program with a variable that has no type cannot be printed.
                let shown = if fault.ends_with(UNTYPED) { String::new() } else { made.to_string() };
                panic!("after {pass}, {fault}\n{shown}");
            }
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// How many have passed in this process.
    pub fn passed(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

const UNTYPED: &str = "has no type";

impl Program {
    /// The Program itself, verified if the switch is on.
    #[inline]
    pub(crate) fn verified_after(self, pass: &str) -> Self {
        PROGRAMS.after(pass, &self, Self::verify);
        self
    }

    /// Checks that each variable is defined once and before its uses, and that each equation's
    /// results have the types that `infer` gives, in bodies too.
    pub fn verify(&self) -> Verified {
        let mut defined = vec![false; self.types.len()];
        define(&self.inputs, &mut defined).map_err(|fault| format!("among the inputs, {fault}"))?;
        for (position, equation) in self.equations.iter().enumerate() {
            self.verify_equation(equation, &mut defined).map_err(|fault| {
                format!("in equation {position} (`{}`), {fault}", equation.op.name())
            })?;
        }
        are_defined(&self.outputs, &defined).map_err(|fault| format!("among the outputs, {fault}"))
    }

    fn verify_equation(&self, equation: &Equation, defined: &mut [bool]) -> Verified {
        are_defined(&equation.inputs, defined)?;
        define(&equation.outputs, defined)?;
        for body in equation.op.programs() {
            // A body no longer changes. Checking it once for each level around it would be quadratic.
            let verify = || Ok(with_room(0, || body.verify()));
            let verified = body.derived("verified", verify, |_| true).expect("nothing fails");
            Verified::clone(&verified)?;
        }
        let operands: Vec<_> = equation.inputs.iter().map(|atom| self.type_of(atom)).collect();
        let inferred = equation.op.infer(&operands).map_err(|error| error.to_string())?;
        let declared = equation.outputs.iter().map(|var| &self.types[var.index()]);
        // Weakness is left out: a body that is inlined keeps its own, whatever its operands have.
        if declared.len() == inferred.len()
            && declared.clone().zip(&inferred).all(|(declared, ty)| declared.matches(ty))
        {
            return Ok(());
        }
        let (declared, inferred) = (joined(declared, ", "), joined(inferred, ", "));
        Err(format!("the results are ({declared}), but `infer` gives ({inferred})"))
    }
}

fn define(vars: &[Var], defined: &mut [bool]) -> Verified {
    vars.iter().try_for_each(|var| {
        match defined.get_mut(var.index()).map(|x| std::mem::replace(x, true)) {
            None => Err(format!("variable {} {UNTYPED}", var.0)),
            Some(true) => Err(format!("variable {} is defined twice", var.0)),
            Some(false) => Ok(()),
        }
    })
}

fn are_defined(atoms: &[Atom], defined: &[bool]) -> Verified {
    atoms.iter().filter_map(Atom::var).try_for_each(|var| match defined.get(var.index()) {
        None => Err(format!("variable {} {UNTYPED}", var.0)),
        Some(false) => Err(format!("variable {} is used before it is defined", var.0)),
        Some(true) => Ok(()),
    })
}
