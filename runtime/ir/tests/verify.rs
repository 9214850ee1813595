//! The verifier of Programs finds each kind of fault, and runs after the passes.

use ferrax_ir::primitives::{Cond, TANH};
use ferrax_ir::{Atom, Cx, DType, Label, Literal, Program, Shape, Type, Var, normalize, trace};

/// `a -> tanh(tanh(a))`, in the variables 0, 1 and 2.
fn sound() -> Program {
    let ty = Type::new(DType::F32, Shape::of(&[3]));
    let traced = trace(&Cx::detached(), Label::internal(), &[ty], |cx, x| {
        Ok(vec![cx.apply(&TANH, &[&cx.apply(&TANH, &[&x[0]])?])?])
    });
    Program::clone(&traced.unwrap().program)
}

fn broken(damage: fn(&mut Program)) -> Program {
    let mut program = sound();
    damage(&mut program);
    program
}

#[track_caller]
fn check(program: &Program, expected: &str) {
    let fault = program.verify().unwrap_err();
    assert!(fault.contains(expected), "{fault}");
}

#[test]
fn each_rule_is_checked() {
    assert_eq!(sound().verify(), Ok(()));
    check(&broken(|p| p.equations.swap(0, 1)), "variable 1 is used before it is defined");
    check(&broken(|p| p.equations[1].outputs[0] = Var(1)), "variable 1 is defined twice");
    check(&broken(|p| p.inputs.push(Var(0))), "among the inputs, variable 0 is defined twice");
    check(&broken(|p| p.equations.truncate(1)), "among the outputs, variable 2 is used before");
    check(&broken(|p| p.outputs[0] = Atom::Var(Var(9))), "variable 9 has no type");
    check(
        &broken(|p| p.types[2].shape = Shape::of(&[4])),
        "(float32[4]), but `infer` gives (float32[3])",
    );
    check(
        &broken(|p| p.types[2].dtype = DType::F64),
        "(float64[3]), but `infer` gives (float32[3])",
    );
    check(&broken(|p| p.equations[1].outputs.clear()), "the results are ()");
    check(&broken(|p| p.types[0].dtype = DType::Bool), "in equation 0 (`tanh`)");
}

#[test]
fn bodies_are_checked() {
    let mut program = sound();
    let body = broken(|p| p.equations.swap(0, 1)).into();
    program.equations[1].op = Cond { branches: vec![body] }.into();
    program.equations[1].inputs.insert(0, Atom::Literal(Literal::new(0, DType::I32, false)));
    check(&program, "in equation 1 (`cond`), in equation 0 (`tanh`), variable 1 is used before");
}

#[test]
#[should_panic(expected = "but `infer` gives (float32[3])")]
fn tests_run_with_the_switch_on() {
    let _ = normalize(&broken(|p| p.types[2].dtype = DType::F64));
}
