//! A Program as text that reads like Python.

use std::fmt::{self, Write};

use crate::{Atom, Param, Program, Type, Var, joined};

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printer = Printer::default();
        printer.program(self, "program", 0)?;
        f.write_str(printer.text.trim_end())
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[derive(Default)]
struct Printer {
    text: String,
    /// Counted across bodies, so that no name is used twice.
    variables: usize,
}

impl Printer {
    fn program(&mut self, program: &Program, title: &str, depth: usize) -> fmt::Result {
        let indent = "  ".repeat(depth);
        let mut names = vec![String::new(); program.types.len()];
        let inputs = self.declare(program, &program.inputs, &mut names);
        writeln!(self.text, "{indent}{title}({inputs}):")?;
        for equation in &program.equations {
            let mut arguments: Vec<_> =
                equation.inputs.iter().map(|atom| spell(atom, &names)).collect();
            let mut bodies = Vec::new();
            for (name, param) in equation.op.params() {
                match param {
                    Param::Program(body) => bodies.push((name.to_string(), body)),
                    Param::List(items) if matches!(items.first(), Some(Param::Program(_))) => {
                        for (position, item) in items.into_iter().enumerate() {
                            if let Param::Program(body) = item {
                                bodies.push((format!("{name}[{position}]"), body));
                            }
                        }
                    }
                    Param::Bool(false) | Param::None | Param::Code(_) => {}
                    param => arguments.push(format!("{name}={param}")),
                }
            }
            let results = self.declare(program, &equation.outputs, &mut names);
            let assign = if results.is_empty() { "" } else { " = " };
            let (name, arguments) = (equation.op.name(), arguments.join(", "));
            writeln!(self.text, "{indent}  {results}{assign}{name}({arguments})")?;
            for (title, body) in bodies {
                body.0.with_room(|| self.program(&body.0, &title, depth + 2))?;
            }
        }
        let outputs = joined(program.outputs.iter().map(|atom| spell(atom, &names)), ", ");
        writeln!(self.text, "{indent}  return {outputs}")
    }

    fn declare(&mut self, program: &Program, vars: &[Var], names: &mut [String]) -> String {
        let declarations = vars.iter().map(|var| {
            names[var.index()] = letters(self.variables);
            self.variables += 1;
            format!("{}: {}", names[var.index()], short(&program.types[var.index()]))
        });
        joined(declarations, ", ")
    }
}

fn spell(atom: &Atom, names: &[String]) -> String {
    match atom {
        Atom::Var(var) => names[var.index()].clone(),
        Atom::Literal(literal) => literal.to_string(),
    }
}

fn short(ty: &Type) -> String {
    ty.spelled(ty.dtype.short_name())
}

/// a, b, …, z, aa, ab, …
fn letters(number: usize) -> String {
    let prefix = if number < 26 { String::new() } else { letters(number / 26 - 1) };
    format!("{prefix}{}", char::from(b'a' + (number % 26) as u8))
}
