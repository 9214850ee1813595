//! Runs a saved model with no Python.
//!
//! ```text
//! cargo run --release --example predict -- PREFIX [FEEDS.safetensors FETCHES.safetensors]
//! ```
//!
//! Prints the model's feeds and fetches. Given two more paths, it reads an array for each feed from
//! the first, by name, and writes the fetches to the second.

use std::collections::HashMap;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use ferrax_formats::{Metadata, safetensors};
use ferrax_model::Model;
use ferrax_runtime::Runtime;

fn predict(arguments: &[PathBuf]) -> Result<(), Box<dyn Error>> {
    let ([prefix] | [prefix, _, _]) = arguments else {
        return Err("usage: predict PREFIX [FEEDS.safetensors FETCHES.safetensors]".into());
    };
    let model = Model::load(prefix)?;
    model.feeds().iter().for_each(|(name, ty)| println!("feed {name}: {ty}"));
    model.fetches().iter().for_each(|(name, ty)| println!("fetch {name}: {ty}"));
    let [_, source, target] = arguments else { return Ok(()) };

    let mut arrays: HashMap<_, _> =
        safetensors::Reader::open(source)?.read_all(&Runtime)?.into_iter().collect();
    let mut feeds = Vec::new();
    for (name, _) in model.feeds() {
        let missing = || format!("{} has no array called `{name}`.", source.display());
        feeds.push(arrays.remove(name).ok_or_else(missing)?);
    }
    let names = model.fetches().into_iter().map(|(name, _)| name.to_owned());
    let fetches: Vec<_> = names.zip(model.run(&feeds)?).collect();
    Ok(safetensors::stage(target, &fetches, &Metadata::new(), &Runtime)?.commit()?)
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    match predict(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}
