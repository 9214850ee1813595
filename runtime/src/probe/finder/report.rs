//! The words of the finder's error.

use std::fmt;
use std::sync::Arc;

use ferrax_ir::{DType, Error, Number, Site, Type, joined};

use super::birth::{Birth, Occasion};
use super::elements::Fault;

/// What the finder fails with, inside an [`Error::Host`].
#[derive(Debug)]
pub struct NonFinite(String);

impl fmt::Display for NonFinite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NonFinite {}

impl Fault {
    fn word(self) -> &'static str {
        ["nan", "inf"][self as usize]
    }
}

/// For a bad result that no operation made when the Program ran again. `is_repeated` tells whether
/// that run had one too.
pub fn unexplained(fault: Fault, is_repeated: bool) -> Error {
    let reason = if is_repeated {
        "No operation made it: it is an argument or a constant, passed through to a result."
    } else {
        "Run one operation at a time, the function gives none, so it depends on rounding: a \
         difference that should be 0 may come out a little below.\n\
         Fix: keep such values in range, as with jnp.maximum(x, 0)."
    };
    let heading = format!("invalid value ({}) encountered in a compiled function", fault.word());
    Error::Host(Box::new(NonFinite(format!("{heading}\n{reason}"))))
}

pub fn blame(last: &Birth) -> Error {
    Error::Host(Box::new(NonFinite(history(last))))
}

/// For a NaN that reached no result, in a run that a callback ended.
pub fn blame_for_failure(birth: &Birth) -> Error {
    let end =
        "The run went on until a callback raised an error, which shows when the check is off.";
    Error::Host(Box::new(NonFinite(format!("{}\n{end}", history(birth)))))
}

fn history(last: &Birth) -> String {
    let chain: Vec<_> = std::iter::successors(Some(last), |birth| birth.cause.as_deref()).collect();
    let made = chain.iter().take_while(|birth| birth.fault == last.fault).count() - 1;
    let root = chain[chain.len() - 1];
    let is_own = |birth: &Birth| {
        subject(&last.occasion) == subject(&birth.occasion)
            && place(&last.occasion.site) == place(&birth.occasion.site)
    };
    let is_singular = chain[made].is_backward() && root.occasion.site.1.derivative_of.is_some();
    // When an operation's NaN comes back through its own derivative, the derivative is the news.
    // And an infinite derivative matters more than whichever product first met it with a zero.
    let at = match (is_own(chain[made]), is_singular && !is_own(root)) {
        (_, true) => chain.len() - 1,
        (true, _) => 0,
        _ => made,
    };
    let (birth, occasion) = (chain[at], &*chain[at].occasion);
    let pass = match (occasion.site.1.derivative_of, last.is_backward()) {
        (Some(_), true) => "the backward pass",
        (Some(_), false) => "its derivative",
        _ if birth.is_backward() => "the backward pass",
        _ => "the forward pass",
    };
    let (word, name) = (last.fault.word(), subject(occasion));
    let mut lines = vec![format!("invalid value ({word}) encountered in {name}, in {pass}")];
    details(birth, &mut lines);
    if at > made {
        lines.push(format!("The inf became a nan in {}", role(&chain[made].occasion)));
        details(chain[made], &mut lines);
    } else if at > 0 {
        lines.push(format!("It reached the gradient through {}", role(&last.occasion)));
        lines.extend(quoted(&last.occasion.site).map(|site| format!("  at {site}")));
    }
    for cause in chain[at + 1..].iter().filter(|cause| !is_handed_on(cause)) {
        lines.push(format!("The {} came from {}", cause.fault.word(), role(&cause.occasion)));
        details(cause, &mut lines);
    }
    let meets_zero = |birth: &&Birth| {
        birth.is_backward() && birth.operands.iter().any(|operand| !operand.2.is_nonzero())
    };
    if let Some(fault) = root.operands.iter().find_map(|operand| Fault::of(operand.2)) {
        lines.push(format!(
            "That operand was {} already: it is an argument or a constant, or was made before \
             the check was on.",
            fault.word()
        ));
    } else if last.fault == Fault::Nan && chain[..chain.len() - 1].iter().any(meets_zero) {
        lines.push(format!(
            "A gradient of 0 does not cancel a derivative that is not finite, so masking the \
             result with `where` is not enough.\n\
             Fix: keep the operand of {} away from this point, as with `where(ok, x, 1)`.",
            subject(&root.occasion)
        ));
    }
    lines.join("\n")
}

/// Whether this birth only marks where its cause entered the backward pass.
fn is_handed_on(birth: &Birth) -> bool {
    birth.cause.as_ref().is_some_and(|cause| cause.fault == birth.fault)
}

/// The operation as the user knows it.
fn subject(occasion: &Occasion) -> &'static str {
    occasion.site.1.derivative_of.unwrap_or(occasion.primitive)
}

fn role(occasion: &Occasion) -> String {
    let is_derivative = occasion.site.1.derivative_of.is_some();
    format!("{}{}", if is_derivative { "the derivative of " } else { "" }, subject(occasion))
}

pub fn place(site: &Site) -> Option<(usize, u32)> {
    site.0.as_ref().map(|(source, position)| (Arc::as_ptr(source).addr(), *position))
}

fn quoted(site: &Site) -> Option<String> {
    let (source, position) = site.0.as_ref()?;
    let text = source.quote(*position).map(|text| format!(": {text}")).unwrap_or_default();
    Some(source.locate(*position) + &text)
}

fn details(birth: &Birth, lines: &mut Vec<String>) {
    let occasion = &*birth.occasion;
    lines.extend(quoted(&occasion.site).map(|site| format!("  at {site}")));
    // A library's loops all have the line that called it, and only the outermost says much.
    let mut loops: Vec<_> = occasion.loops.iter().collect();
    loops.dedup_by(|inner, outer| {
        inner.site.0.is_some() && place(&inner.site) == place(&outer.site)
    });
    for iteration in loops.into_iter().rev() {
        let site =
            iteration.site.0.as_ref().map(|(source, at)| format!(" at {}", source.locate(*at)));
        let (number, name) = (iteration.number, iteration.primitive);
        lines.push(format!(
            "  in iteration {number} of the {name} loop{}",
            site.unwrap_or_default()
        ));
    }
    let operand = |&(k, _, value): &(usize, usize, Number)| number(value, &occasion.operands[k]);
    let operands = match occasion.is_elementwise {
        true => joined(birth.operands.iter().map(operand), ", "),
        false => joined(&occasion.operands, ", "),
    };
    let result = &occasion.result;
    let name = occasion.primitive;
    let mut line = format!("  {name}({operands}) = {}", number(birth.value, result));
    if result.rank() > 0 {
        let count = occasion.counts[birth.fault as usize];
        line += &format!(" at index {} of {result}", index(birth.position, result));
        line.extend((count > 1).then(|| format!(", and at {} more", count - 1)));
    }
    lines.push(line);
    for seen in birth.operands.iter().filter(|_| !occasion.is_elementwise) {
        let at = index(seen.1, &occasion.operands[seen.0]);
        lines.push(format!("  operand {} holds {} at index {at}", seen.0, operand(seen)));
    }
}

fn index(mut position: usize, ty: &Type) -> String {
    let mut index = ty.shape.sizes();
    for entry in index.iter_mut().rev() {
        (*entry, position) = (position % *entry, position / *entry);
    }
    format!("[{}]", joined(index, ", "))
}

/// In the fewest digits that tell it from its neighbours.
fn number(number: Number, ty: &Type) -> String {
    let real = |x: f64| match ty.dtype.parts().0 {
        DType::F64 => format!("{x:?}").to_lowercase(),
        _ => format!("{:?}", x as f32).to_lowercase(),
    };
    match number {
        Number::Bool(flag) => ["False", "True"][usize::from(flag)].into(),
        Number::Int(value) => value.to_string(),
        Number::Float(value) => real(value),
        Number::Complex(x, y) => format!("{} + {}j", real(x), real(y)),
    }
}
