//! An image as text.

use std::fmt::Write;

use iced_x86::{Decoder, DecoderOptions, FastFormatter};

use crate::emit::Image;

/// Addresses count from the image's start, where the constants lie.
pub fn disassemble(image: Image) -> String {
    let (start, mut text) = (image.instructions, String::new());
    let mut formatter = FastFormatter::new();
    formatter.options_mut().set_space_after_operand_separator(true);
    formatter.options_mut().set_use_hex_prefix(true);
    formatter.options_mut().set_uppercase_hex(false);
    for instruction in
        Decoder::with_ip(64, &image.bytes[start..], start as u64, DecoderOptions::NONE)
    {
        if instruction.ip() == image.entry as u64 {
            text.push_str("entry:\n");
        }
        let mut line = String::new();
        formatter.format(&instruction, &mut line);
        // Branch targets come padded to 16 digits.
        _ = writeln!(text, "  {:04x}  {}", instruction.ip(), line.replace("0x000000000000", "0x"));
    }
    text
}
