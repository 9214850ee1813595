//! The launches that carry out one step of a plan, worked out when it is compiled.

use rustc_hash::FxHashMap;

use crate::blas::Gemm;

/// The most work in one launch of a parallel kernel. Stop acts between launches.
const LAUNCH_WORK: u64 = 1 << 36;
const MOST_BLOCKS: usize = 1 << 30;

/// The distinct kernels of one Program.
#[derive(Default)]
pub struct KernelSources {
    pub texts: Vec<String>,
    numbers: FxHashMap<String, usize>,
    pub needs_blas: bool,
}

impl KernelSources {
    pub fn add(&mut self, text: String) -> usize {
        *self.numbers.entry(text).or_insert_with_key(|text| {
            self.texts.push(text.clone());
            self.texts.len() - 1
        })
    }
}

#[derive(Clone, Copy)]
pub enum LaunchWord {
    /// The address of one of the step's arrays: its operands, then its results.
    Array(usize),
    Temporary(usize),
    Number(u64),
}

/// How the items `0..extent` are dealt out. A kernel's last two parameters are the first item of
/// its launch, and the end of them.
#[derive(Clone, Copy, Debug)]
pub struct LaunchSpan {
    pub extent: usize,
    pub threads: usize,
    pub per_block: usize,
    /// A multiple of `per_block`.
    pub per_launch: usize,
    /// Of one item.
    pub work: u64,
}

impl LaunchSpan {
    pub fn parallel(extent: usize, threads: usize, per_block: usize, work: u64) -> Self {
        // Never so few blocks that most of the GPU would idle.
        let blocks = (LAUNCH_WORK / work.max(1) / per_block as u64).clamp(256, MOST_BLOCKS as u64);
        Self { extent, threads, per_block, per_launch: blocks as usize * per_block, work }
    }
}

pub enum RoutinePart {
    Launch { source: usize, words: Vec<LaunchWord>, span: LaunchSpan },
    Multiply(Gemm, [LaunchWord; 3]),
}

#[derive(Default)]
pub struct StepRoutine {
    /// In bytes.
    pub temporaries: Vec<usize>,
    pub stages: Vec<RoutinePart>,
}

impl StepRoutine {
    pub fn temporary(&mut self, bytes: usize) -> LaunchWord {
        self.temporaries.push(bytes);
        LaunchWord::Temporary(self.temporaries.len() - 1)
    }

    pub fn launch(&mut self, source: usize, words: impl Into<Vec<LaunchWord>>, span: LaunchSpan) {
        self.stages.push(RoutinePart::Launch { source, words: words.into(), span });
    }
}
