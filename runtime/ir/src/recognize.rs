//! Lets a named operation take the place of the equations that spell it out. What to look for is up
//! to the [recognizers](crate::Primitive::recognizer) of a Program's operations.

use std::borrow::Cow;
use std::sync::Arc;

use crate::placement::uses_placements;
use crate::{Equation, Op, Program, Result, Target};

/// Gives the changed Program, or `None` if it finds nothing. It changes no body.
///
/// With a target, the Program is normalized, and only what the target claims may be put in.
/// Without one, the Program is yet to be differentiated, and has fixed sizes.
pub type Recognizer = fn(&Program, Option<&Target>) -> Result<Option<Program>>;

fn has_recognizer(op: &Op) -> bool {
    op.recognizer().is_some()
}

/// Those of the operations of `program` and of its bodies, once for each name.
fn collect(program: &Program, found: &mut Vec<(&'static str, Recognizer)>) {
    for Equation { op, .. } in program.equations.iter().filter(|x| x.op.contains(has_recognizer)) {
        let is_new = found.iter().all(|(name, _)| *name != op.name());
        found.extend(op.recognizer().filter(|_| is_new).map(|recognize| (op.name(), recognize)));
        op.programs().into_iter().for_each(|body| body.with_room(|| collect(body, found)));
    }
}

fn applied<'a>(mut program: Cow<'a, Program>, target: Option<&Target>) -> Result<Cow<'a, Program>> {
    let mut found = Vec::new();
    collect(&program, &mut found);
    for (_, recognize) in found {
        program = recognize(&program, target)?.map_or(program, Cow::Owned);
    }
    Ok(program)
}

/// For lowering: in `program`, and in its bodies.
pub(crate) fn recognized<'a>(program: &'a Program, target: &Target) -> Result<Cow<'a, Program>> {
    let mut result = Cow::Borrowed(program);
    for (position, Equation { op, .. }) in program.equations.iter().enumerate() {
        if !op.programs().is_empty() && op.contains(has_recognizer) {
            result.to_mut().equations[position].op =
                op.map_programs(|body| recognized(body, target).map(Cow::into_owned))?;
        }
    }
    applied(result, Some(target))
}

/// For a loop's body, whose derivative is split between two loops, where nothing could be found.
pub(crate) fn recognized_before_derivative(body: &Arc<Program>) -> Result<Arc<Program>> {
    // A named operation might lay its result out otherwise than the carry is.
    if uses_placements() || body.has_named_size() {
        return Ok(body.clone());
    }
    let look = || match applied(Cow::Borrowed(body), None)? {
        Cow::Owned(changed) => Ok(Some(Arc::new(changed))),
        Cow::Borrowed(_) => Ok(None),
    };
    Ok(Option::as_ref(&*body.derived("recognized", look, |_| true)?).unwrap_or(body).clone())
}
