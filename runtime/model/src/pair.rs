//! The two files of a model, and replacing them as one.
//!
//! No system renames two files in one step. So a save first puts both the old graph and the new
//! in the JSON file, then replaces the weights, and then drops the old graph. The weights say which
//! save they are from, and so at every moment choose a graph that is there.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ferrax_formats::safetensors::{self, Reader};
use ferrax_formats::{At, Cause, Error, Metadata, Result, Staged};
use ferrax_ir::Value;
use ferrax_ir::host::Host;
use ferrax_runtime::Runtime;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::document::{Document, FORMAT, LONGEST, VERSION};
use crate::{import, version_1};

/// The entry of the weights' metadata that holds the document's `save_id`.
const SAVE_ID: &str = "ferrax.save_id";
/// Of a file with two documents. Each has its own, so this does not rise with [`VERSION`]: a
/// ferrax that could read the old model still can, if a newer one is killed while replacing it.
const EITHER_VERSION: u64 = 1;
/// Two documents, and what goes around them.
const LONGEST_FILE: usize = 2 * LONGEST + 1024;

/// What every version of the format has at its top.
#[derive(Deserialize)]
struct Envelope<'a> {
    format: Option<Json>,
    version: Option<Json>,
    save_id: Option<String>,
    #[serde(borrow)]
    either: Option<[&'a RawValue; 2]>,
    /// Only Paddle's graphs have this.
    base_code: Option<IgnoredAny>,
}

fn refuse<T>(why: String) -> Result<T, Cause> {
    Err(Cause::Invalid(why))
}

fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Cause> {
    serde_json::from_str(text).or_else(|error| {
        let state = if error.is_eof() { "is truncated" } else { "is damaged, or is not a model" };
        refuse(format!("the file {state}: {:.300}.", error.to_string()))
    })
}

impl Envelope<'_> {
    /// Gives the version.
    fn check(&self) -> Result<u64, Cause> {
        if self.base_code.is_some() {
            return refuse(
                "this is one of Paddle's graphs, which ferrax does not run.\n\
                 Fix: read the model's .pdparams with load_weights."
                    .into(),
            );
        }
        if self.format.as_ref().is_none_or(|format| format != FORMAT) {
            return refuse(format!("this is not a model: its \"format\" is not \"{FORMAT}\"."));
        }
        match self.version.as_ref().and_then(Json::as_u64) {
            Some(version @ 1..=VERSION) => Ok(version),
            Some(newer @ 1..) => refuse(format!(
                "the model is in format version {newer}, and this ferrax reads up to version \
                 {VERSION}.\nFix: install a newer ferrax."
            )),
            _ => refuse("the file is damaged: its \"version\" is not a positive integer.".into()),
        }
    }
}

/// The document in `text` that was saved together with `weights`.
fn matching<'a>(text: &'a str, weights: &Reader) -> Result<Option<&'a str>, Cause> {
    let documents = match parse::<Envelope<'_>>(text)?.either {
        Some(both) => both.map(RawValue::get).to_vec(),
        None => vec![text],
    };
    for document in documents {
        let save_id = parse::<Envelope<'_>>(document)?.save_id;
        if save_id.is_some() && save_id.as_ref() == weights.metadata.get(SAVE_ID) {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

fn check_length(bytes: u64, limit: usize) -> Result<(), Cause> {
    if bytes > limit as u64 {
        return refuse(format!(
            "the graph takes {bytes} bytes, and the limit is {} MiB.\n\
             Fix: write long loops with scan or fori_loop, which are saved once.",
            LONGEST >> 20
        ));
    }
    Ok(())
}

fn read_graph(path: &Path) -> Result<String, Cause> {
    // Opening a pipe could wait for ever.
    let kind = fs::metadata(path)?;
    if !kind.is_file() {
        return refuse("it is not a regular file.".into());
    }
    check_length(kind.len(), LONGEST_FILE)?;
    let mut bytes = Vec::new();
    File::open(path)?.take(LONGEST_FILE as u64).read_to_end(&mut bytes)?;
    match String::from_utf8(bytes) {
        Ok(text) => Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text)),
        Err(error) => refuse(format!("the file is damaged, or is not a model: {error}.")),
    }
}

/// The document in `text`, in today's version.
fn read_document(text: &str, weights: &Reader) -> Result<Document, Cause> {
    check_length(text.len() as u64, LONGEST)?;
    if parse::<Envelope<'_>>(text)?.check()? > 1 {
        return parse(text);
    }
    let ruled =
        weights.metadata.get(version_1::CUSTOM_RULES).map(|list| parse(list)).transpose()?;
    version_1::migrate(parse(text)?, ruled.as_ref()).map_err(import::invalid)
}

/// Whether a file is the graph of a model, though perhaps a damaged or a newer one.
fn is_graph(path: &Path) -> Result<bool, Cause> {
    let mut head = Vec::new();
    File::open(path)?.take(256).read_to_end(&mut head)?;
    head.retain(|byte| byte.is_ascii() && !byte.is_ascii_whitespace());
    // Other tools may have put the keys in another order.
    let says_so =
        || Ok::<_, Cause>(parse::<Envelope<'_>>(&read_graph(path)?)?.format == Some(FORMAT.into()));
    Ok(head.starts_with(format!("{{\"format\":\"{FORMAT}\"").as_bytes())
        || head.starts_with(b"{\"") && says_so()?)
}

fn is_weights(path: &Path) -> Result<bool, Cause> {
    Ok(safetensors::metadata(path)?.contains_key(SAVE_ID))
}

/// Whether the file at `path` passes `test`, or `None` if a save would destroy nothing there.
fn occupant(path: &Path, test: fn(&Path) -> Result<bool, Cause>) -> Option<bool> {
    let has_contents = fs::metadata(path).is_ok_and(|kind| kind.is_file() && kind.len() > 0);
    has_contents.then(|| test(path).unwrap_or(false))
}

fn in_the_way(path: &Path, why: &str) -> Result<()> {
    Err(io::Error::new(io::ErrorKind::AlreadyExists, why)).at(path)
}

/// For one who would write anything else at `path`: a model is of no use without either file.
pub fn check_not_part_of_model(path: &Path) -> Result<()> {
    if [is_weights, is_graph].into_iter().any(|test| occupant(path, test) == Some(true)) {
        let why = "it is half of a saved model, which replacing it would destroy.\n\
                   Fix: choose another name, or delete the model's two files first.";
        return in_the_way(path, why);
    }
    Ok(())
}

pub struct Paths {
    pub graph: PathBuf,
    pub weights: PathBuf,
}

impl Paths {
    pub fn new(prefix: &Path) -> Result<Self> {
        let last = prefix.as_os_str().as_encoded_bytes().rsplit(|byte| *byte == b'/').next();
        if matches!(last, Some(b"" | b"." | b"..")) {
            let why = "a model's prefix must end in a name, as in \"folder/model\".";
            return refuse(why.into()).at(prefix);
        }
        let with = |suffix: &str| {
            let mut path = prefix.as_os_str().to_owned();
            path.push(suffix);
            std::path::absolute(path).at(prefix)
        };
        Ok(Self { graph: with(".json")?, weights: with(".safetensors")? })
    }

    /// A document and its weights, which stay readable if another save replaces them.
    pub fn open(&self) -> Result<(Document, Reader)> {
        let graph = &self.graph;
        let mut text = read_graph(graph).at(graph)?;
        loop {
            parse::<Envelope<'_>>(&text).and_then(|envelope| envelope.check()).at(graph)?;
            let weights = Reader::open(&self.weights)?;
            if let Some(document) = matching(&text, &weights).at(graph)? {
                return Ok((read_document(document, &weights).at(graph)?, weights));
            }
            // A save may have come between reading the one and opening the other.
            if std::mem::replace(&mut text, read_graph(graph).at(graph)?) == text {
                return refuse(format!(
                    "this graph and {} are from two different saves.\n\
                     Fix: copy both files of one save, or save the model again.",
                    self.weights.display()
                ))
                .at(graph);
            }
            Runtime.poll().at(graph)?;
        }
    }

    /// The text of the document that is saved now, if the files hold a model.
    fn current(&self) -> Result<Option<String>> {
        let read = || {
            let text = read_graph(&self.graph).at(&self.graph)?;
            let found = matching(&text, &Reader::open(&self.weights)?).at(&self.graph)?;
            Ok(found.filter(|document| document.len() <= LONGEST).map(str::to_owned))
        };
        read().or_else(|error: Error| match &error.cause {
            Cause::Io(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Cause::Invalid(_) => Ok(None),
            _ => Err(error),
        })
    }

    /// The user named only the prefix, and may not know what else starts with it.
    fn check_replaceable(&self) -> Result<()> {
        let why = "saving the model would replace this file, which is not part of a model.\n\
                   Fix: choose another prefix, or move the file away.";
        match (occupant(&self.graph, is_graph), occupant(&self.weights, is_weights)) {
            (Some(false), _) => in_the_way(&self.graph, why),
            (_, Some(false)) => in_the_way(&self.weights, why),
            _ => Ok(()),
        }
    }

    pub fn replace(&self, document: &Document, tensors: &[(String, Value)]) -> Result<()> {
        self.check_replaceable()?;
        let text = document.to_text();
        check_length(text.len() as u64, LONGEST).at(&self.graph)?;
        let stage =
            |text: &str| Staged::write(&self.graph, |out| Ok(out.write_all(text.as_bytes())?));
        // All that needs room on the disk is written before anything is replaced.
        let graph = stage(&text)?;
        let metadata = Metadata::from([(SAVE_ID.into(), document.save_id.clone())]);
        let weights = safetensors::stage(&self.weights, tensors, &metadata, &Runtime)?;
        let _turn = self.lock().at(&self.graph)?;
        // Writing may have taken long.
        self.check_replaceable()?;
        if let Some(old) = self.current()? {
            let top = format!("\"format\": \"{FORMAT}\", \"version\": {EITHER_VERSION}");
            stage(&format!("{{{top}, \"either\": [\n{old},\n{text}]}}\n"))?.commit()?;
        }
        weights.commit()?;
        graph.commit()
    }

    /// Makes saves into one folder take turns, until the file is closed or its process dies.
    fn lock(&self) -> Result<File, Cause> {
        let folder = File::open(self.graph.parent().expect("an absolute path to a file"))?;
        // Where the file system has no locks, the save goes ahead without one.
        while matches!(folder.try_lock(), Err(TryLockError::WouldBlock)) {
            std::thread::sleep(Duration::from_millis(2));
            Runtime.poll()?;
        }
        Ok(folder)
    }
}
