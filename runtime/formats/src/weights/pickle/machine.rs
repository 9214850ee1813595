//! The opcodes of protocols 0 to 5, as Python's `pickletools` documents them.

use std::collections::HashMap;
use std::str::FromStr;

use ferrax_ir::host::Host;

use super::globals::{PickleGlobal, foreign, instance, refusal, with_state};
use super::text::{LONGEST_KEPT, Text, TextPlace, unescape};
use super::{ObjectGraph, ObjectId, PickleInput, PickleObject};
use crate::Cause;
use crate::error::{invalid, quoted, require};

/// Bounds time and memory. An array takes about 25 steps, whatever its size.
const MOST_STEPS: usize = 10_000_000;
const NEWEST_PROTOCOL: u8 = 5;
const STOP: u8 = b'.';

struct Machine<'a> {
    source: &'a mut dyn PickleInput,
    length: u64,
    position: u64,
    objects: Vec<PickleObject>,
    stack: Vec<ObjectId>,
    /// Heights of the stack.
    marks: Vec<usize>,
    memo: HashMap<u64, ObjectId>,
    steps: usize,
    calls_tuple: bool,
}

pub fn run(
    source: &mut dyn PickleInput,
    length: u64,
    host: &dyn Host,
) -> Result<ObjectGraph, Cause> {
    let mut machine = Machine {
        source,
        length,
        position: 0,
        objects: Vec::new(),
        stack: Vec::new(),
        marks: Vec::new(),
        memo: HashMap::new(),
        steps: 0,
        calls_tuple: false,
    };
    for turn in 0usize.. {
        if turn % 4096 == 0 {
            host.poll()?;
        }
        machine.steps += 1;
        require!(
            machine.steps <= MOST_STEPS,
            "the pickle has over {MOST_STEPS} instructions, which is the limit.\n\
             Fix: save long lists of numbers as arrays."
        );
        match machine.bytes()? {
            [STOP] => break,
            [opcode] => machine.step(opcode)?,
        }
    }
    let root = machine.pop()?;
    let Machine { objects, steps, calls_tuple, position, stack, marks, .. } = machine;
    require!(stack.is_empty() && marks.is_empty(), "the pickle is damaged: it ends too early.");
    require!(
        position == length,
        "{} bytes follow the end of the pickle. Files of several pickles, such as old PyTorch \
         checkpoints, are not read.",
        length - position
    );
    Ok(ObjectGraph { objects, root, steps, calls_tuple })
}

fn global(name: [String; 2]) -> PickleObject {
    PickleGlobal::named(&name[0], &name[1])
        .map_or_else(|| PickleObject::Foreign(name.into()), PickleObject::Global)
}

impl Machine<'_> {
    fn step(&mut self, opcode: u8) -> Result<(), Cause> {
        if let Some(object) =
            self.literal(opcode)?.map_or_else(|| self.made(opcode), |x| Ok(Some(x)))?
        {
            self.stack.push(self.objects.len());
            self.objects.push(object);
            return Ok(());
        }
        match opcode {
            0x80 => {
                let [protocol] = self.bytes()?;
                require!(
                    protocol <= NEWEST_PROTOCOL,
                    "it is a pickle of protocol {protocol}, and ferrax reads 0 to {NEWEST_PROTOCOL}."
                );
            }
            // FRAME only helps buffering, and READONLY_BUFFER changes no element.
            0x95 => drop(self.bytes::<8>()?),
            0x98 => {}
            b'(' => self.marks.push(self.stack.len()),
            b'0' => drop(self.pop()?),
            b'1' => drop(self.pop_to_mark()?),
            b'2' => self.stack.push(self.top()?),
            b'p' | b'q' | b'r' | 0x94 => {
                let slot = match opcode {
                    b'p' => self.parsed_line()?,
                    b'q' => self.unsigned(1)?,
                    b'r' => self.unsigned(4)?,
                    _ => self.memo.len() as u64,
                };
                self.memo.insert(slot, self.top()?);
            }
            b'g' | b'h' | b'j' => {
                let slot = match opcode {
                    b'g' => self.parsed_line()?,
                    b'h' => self.unsigned(1)?,
                    _ => self.unsigned(4)?,
                };
                self.stack.push(*self.memo.get(&slot).ok_or_else(|| self.damaged())?);
            }
            b'a' | b'e' | b's' | b'u' => {
                let added = match opcode {
                    b'a' => self.pop_many(1)?,
                    b's' => self.pop_many(2)?,
                    _ => self.pop_to_mark()?,
                };
                let target = self.top()?;
                match (&mut self.objects[target], opcode) {
                    (PickleObject::List(items), b'a' | b'e') => items.extend(added),
                    (PickleObject::Dict(items), b's' | b'u') if added.len() % 2 == 0 => {
                        items.extend(added)
                    }
                    _ => return Err(self.unfit(&[target])),
                }
            }
            b'b' => {
                let (state, target) = (self.pop()?, self.top()?);
                let built = with_state(target, state, &self.objects);
                self.objects[target] = built.ok_or_else(|| self.unfit(&[target]))?;
            }
            0x8f..=0x91 => return Err(refusal("a set")),
            b'P' | b'Q' => return Err(refusal("a persistent ID")),
            0x82..=0x84 => return Err(refusal("a registered extension")),
            0x97 => return Err(invalid!("the pickle's arrays were saved apart from it.")),
            _ => return Err(self.damaged()),
        }
        Ok(())
    }

    /// The object that `opcode` spells out, if it is one of those.
    fn literal(&mut self, opcode: u8) -> Result<Option<PickleObject>, Cause> {
        Ok(Some(match opcode {
            b'N' => PickleObject::None,
            0x88 | 0x89 => PickleObject::Bool(opcode == 0x88),
            b'K' => PickleObject::Int(self.unsigned(1)?.into()),
            b'M' => PickleObject::Int(self.unsigned(2)?.into()),
            b'J' => PickleObject::Int(i32::from_le_bytes(self.bytes()?).into()),
            0x8a | 0x8b => {
                let count = self.unsigned(if opcode == 0x8a { 1 } else { 4 })?;
                require!(count <= 16, "the pickle holds an integer of over 128 bits.");
                let mut bytes = [0; 16];
                self.fill(&mut bytes[..count as usize])?;
                let unused = (128 - 8 * count as u32) % 128;
                PickleObject::Int(i128::from_le_bytes(bytes) << unused >> unused)
            }
            b'I' | b'L' => match self.parsed_line::<String>()?.trim_end_matches('L') {
                flag @ ("00" | "01") => PickleObject::Bool(flag == "01"),
                digits => PickleObject::Int(digits.parse().map_err(|_| self.damaged())?),
            },
            b'G' => PickleObject::Float(f64::from_be_bytes(self.bytes()?)),
            b'F' => PickleObject::Float(self.parsed_line()?),
            0x8c => PickleObject::Text(self.counted(1, true)?),
            b'X' => PickleObject::Text(self.counted(4, true)?),
            0x8d => PickleObject::Text(self.counted(8, true)?),
            // The strings of Python 2, which may be either names or elements.
            b'U' => PickleObject::Text(self.counted(1, false)?),
            b'T' => PickleObject::Text(self.counted(4, false)?),
            b'S' | b'V' => {
                let text = unescape(&self.line()?, opcode == b'S').ok_or_else(|| self.damaged())?;
                PickleObject::Text(Text::kept(text.as_bytes(), true))
            }
            b'C' => PickleObject::Bytes(self.counted(1, false)?),
            b'B' => PickleObject::Bytes(self.counted(4, false)?),
            0x8e | 0x96 => PickleObject::Bytes(self.counted(8, false)?),
            _ => return Ok(None),
        }))
    }

    /// The container, global or result of a call that `opcode` makes, if it is one of those.
    fn made(&mut self, opcode: u8) -> Result<Option<PickleObject>, Cause> {
        Ok(Some(match opcode {
            b']' => PickleObject::List(Vec::new()),
            b'l' => PickleObject::List(self.pop_to_mark()?),
            b')' => PickleObject::Tuple(Vec::new()),
            b't' => PickleObject::Tuple(self.pop_to_mark()?),
            0x85..=0x87 => PickleObject::Tuple(self.pop_many(usize::from(opcode - 0x84))?),
            b'}' => PickleObject::Dict(Vec::new()),
            b'd' => match self.pop_to_mark()? {
                items if items.len() % 2 == 0 => PickleObject::Dict(items),
                _ => return Err(self.damaged()),
            },
            b'c' => global([self.parsed_line()?, self.parsed_line()?]),
            // INST calls a class, and no allowed one is ever pickled with it.
            b'i' => {
                let name: [String; 2] = [self.parsed_line()?, self.parsed_line()?];
                return Err(refusal(&quoted(&name.join("."))));
            }
            0x81 => {
                let (arguments, class) = (self.pop()?, self.pop()?);
                instance(class, arguments, &self.objects).ok_or_else(|| self.unfit(&[class]))?
            }
            0x92 => {
                let parts = self.pop_many(3)?;
                return Err(self.unfit(&parts));
            }
            0x93 => {
                let (name, module) = (self.pop()?, self.pop()?);
                let words = self.objects[module].word().zip(self.objects[name].word());
                let (module, name) = words.ok_or_else(|| self.damaged())?;
                // Names are copied, and one long string may be used for many.
                self.steps += (module.len() + name.len()) / 32;
                global([module.into(), name.into()])
            }
            b'R' => {
                let (arguments, function) = (self.pop()?, self.pop()?);
                let (&PickleObject::Global(global), PickleObject::Tuple(arguments)) =
                    (&self.objects[function], &self.objects[arguments])
                else {
                    return Err(self.unfit(&[function]));
                };
                let result =
                    global.call(arguments, &self.objects).ok_or_else(|| self.unfit(arguments))?;
                self.calls_tuple |= global == PickleGlobal::Tuple;
                if let PickleObject::Tuple(copied) | PickleObject::Dict(copied) = &result {
                    self.steps += copied.len();
                }
                result
            }
            _ => return Ok(None),
        }))
    }

    /// Why an opcode cannot work on these objects.
    fn unfit(&self, ids: &[ObjectId]) -> Cause {
        foreign(ids, &self.objects).unwrap_or_else(|| self.damaged())
    }

    fn damaged(&self) -> Cause {
        invalid!("the pickle is damaged, or holds more than arrays, near byte {}.", self.position)
    }

    fn top(&self) -> Result<ObjectId, Cause> {
        let floor = self.marks.last().copied().unwrap_or(0);
        self.stack[floor..].last().copied().ok_or_else(|| self.damaged())
    }

    fn pop(&mut self) -> Result<ObjectId, Cause> {
        let top = self.top()?;
        self.stack.pop();
        Ok(top)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<ObjectId>, Cause> {
        let mut items = (0..count).map(|_| self.pop()).collect::<Result<Vec<_>, _>>()?;
        items.reverse();
        Ok(items)
    }

    fn pop_to_mark(&mut self) -> Result<Vec<ObjectId>, Cause> {
        let mark = self.marks.pop().ok_or_else(|| self.damaged())?;
        Ok(self.stack.drain(mark..).collect())
    }

    /// Counts `count` more bytes as read, if the file has them.
    fn advance(&mut self, count: u64) -> Result<(), Cause> {
        require!(
            count <= self.length - self.position,
            "the file is truncated: it has {} bytes, but the pickle needs at least {}.",
            self.length,
            self.position.saturating_add(count)
        );
        self.position += count;
        Ok(())
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<(), Cause> {
        self.advance(bytes.len() as u64)?;
        Ok(self.source.read_exact(bytes)?)
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Cause> {
        let mut bytes = [0; N];
        self.fill(&mut bytes)?;
        Ok(bytes)
    }

    fn unsigned(&mut self, width: usize) -> Result<u64, Cause> {
        let mut bytes = [0; 8];
        self.fill(&mut bytes[..width])?;
        Ok(u64::from_le_bytes(bytes))
    }

    /// A string whose length comes first, in `width` bytes.
    fn counted(&mut self, width: usize, utf8: bool) -> Result<Text, Cause> {
        let length = self.unsigned(width)?;
        if length <= LONGEST_KEPT {
            let mut bytes = vec![0; length as usize];
            self.fill(&mut bytes)?;
            return Ok(Text::kept(&bytes, utf8));
        }
        let offset = self.position;
        self.advance(length)?;
        self.source.seek_relative(length as i64)?;
        Ok(Text { place: TextPlace::InFile { offset, length }, utf8 })
    }

    fn line(&mut self) -> Result<Vec<u8>, Cause> {
        let mut line = Vec::new();
        let count = self.source.read_until(b'\n', &mut line)?;
        let ended = line.pop() == Some(b'\n');
        self.advance(count as u64 + u64::from(!ended))?;
        Ok(line)
    }

    fn parsed_line<T: FromStr>(&mut self) -> Result<T, Cause> {
        String::from_utf8_lossy(&self.line()?).parse().map_err(|_| self.damaged())
    }
}
