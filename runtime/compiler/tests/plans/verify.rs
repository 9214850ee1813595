//! The verifier of kernels finds each kind of fault, and runs on every plan.

use ferrax_compiler::kernel::{Inst, Kernel};
use ferrax_ir::DType;
use ferrax_ir::primitives::TANH;
use ferrax_ir::scalar::Reg;
use ferrax_ir::verify::KERNELS;

use crate::arrays::{f32, program};

/// `< load tanh store >`
fn sound() -> Kernel {
    crate::plan(&program([f32(&[100])], |[x]| vec![x.map(&TANH)])).kernels.remove(0)
}

/// `damage` is given the position of the load.
#[track_caller]
fn check(damage: fn(&mut Kernel, usize), expected: &str) {
    let mut kernel = sound();
    let load = kernel.code.iter().position(|inst| matches!(inst, Inst::Load(_))).unwrap();
    damage(&mut kernel, load);
    let fault = kernel.verify().unwrap_err();
    assert!(fault.contains(expected), "{fault}");
}

#[test]
fn each_rule_is_checked() {
    check(|kernel, load| kernel.code.swap(load, load + 1), "an operand is not visible");
    check(|kernel, load| kernel.types[load] = DType::F64, "the types do not agree");
    check(|kernel, _| kernel.arguments.truncate(1), "the types do not agree");
    check(|kernel, load| kernel.code[load] = Inst::Const(0), "a constant is inside a loop");
    check(|kernel, _| kernel.code.retain(|inst| *inst != Inst::End), "a loop is left open");
    check(|kernel, _| _ = kernel.push(Inst::End, DType::Bool), "no loop is open");
    check(|kernel, load| _ = kernel.push(Inst::Cast(Reg(load as u32)), DType::I32), "not visible");
}

#[test]
fn tests_run_with_the_switch_on() {
    let before = KERNELS.passed();
    sound();
    assert!(KERNELS.passed() > before);
}
