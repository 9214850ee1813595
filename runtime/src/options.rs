//! The options that a trace depends on, under the names and with the values that users give them.

use std::hash::{Hash, Hasher};

use ferrax_ir::Precision;

/// A value of an option, as users spell it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting {
    None,
    Flag(bool),
    Word(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DtypePromotion {
    Standard,
    /// Refuses implicit promotion between strong dtypes.
    Strict,
}

/// What becomes of something that works, but that the user may have asked to hear of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tolerance {
    Allow,
    Warn,
    Raise,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MatmulPrecision {
    Unset,
    Default,
    High,
    Highest,
    Bfloat16,
    TensorFloat32,
    Float32,
    // The presets of `lax.DotAlgorithmPreset`.
    AnyF8AnyF8F32,
    AnyF8AnyF8F32FastAccum,
    AnyF8AnyF8Any,
    AnyF8AnyF8AnyFastAccum,
    F16F16F16,
    F16F16F32,
    Bf16Bf16Bf16,
    Bf16Bf16F32,
    Bf16Bf16F32X3,
    Bf16Bf16F32X6,
    Bf16Bf16F32X9,
    Tf32Tf32F32,
    Tf32Tf32F32X3,
    F32F32F32,
    F64F64F64,
}

impl MatmulPrecision {
    /// That of the products which are given none.
    pub fn of_products(self) -> Option<Precision> {
        match self {
            Self::Unset => None,
            Self::Default
            | Self::Bfloat16
            | Self::AnyF8AnyF8F32
            | Self::AnyF8AnyF8F32FastAccum
            | Self::AnyF8AnyF8Any
            | Self::AnyF8AnyF8AnyFastAccum
            | Self::Bf16Bf16Bf16
            | Self::Bf16Bf16F32 => Some(Precision::Default),
            Self::High
            | Self::TensorFloat32
            | Self::F16F16F16
            | Self::F16F16F32
            | Self::Tf32Tf32F32 => Some(Precision::High),
            Self::Highest
            | Self::Float32
            | Self::Bf16Bf16F32X3
            | Self::Bf16Bf16F32X6
            | Self::Bf16Bf16F32X9
            | Self::Tf32Tf32F32X3
            | Self::F32F32F32
            | Self::F64F64F64 => Some(Precision::Highest),
        }
    }

    /// Whether products must keep every bit of a float32.
    pub fn is_full(self) -> bool {
        matches!(self.of_products(), None | Some(Precision::Highest))
    }
}

/// Each row is an option: its name, its type, and what each setting means, the default first.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $ty:ty { $($setting:expr => $value:expr),+ $(,)? })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct Options {
            $($(#[$doc])* pub $name: $ty,)*
        }

        impl Options {
            /// Each option's name and settings, the default first.
            pub const ALL: &[(&str, &[Setting])] = &[$((stringify!($name), &[$($setting),+])),*];

            /// `None` if no option has this name.
            pub fn get(&self, name: &str) -> Option<Setting> {
                match name {
                    $(stringify!($name) => [$(($setting, $value)),+]
                        .into_iter()
                        .find_map(|(setting, value)| (value == self.$name).then_some(setting)),)*
                    _ => None,
                }
            }

            /// `None` if no option has this name and this setting.
            pub fn with(self, name: &str, wanted: Setting) -> Option<Self> {
                match name {
                    $(stringify!($name) => [$(($setting, $value)),+]
                        .into_iter()
                        .find(|(setting, _)| *setting == wanted)
                        .map(|(_, $name)| Self { $name, ..self }),)*
                    _ => None,
                }
            }
        }

        impl Default for Options {
            fn default() -> Self {
                Self { $($name: [$($value),+][0]),* }
            }
        }

        /// In one write, since every call of a jitted function puts them in its key.
        impl Hash for Options {
            #[inline]
            fn hash<H: Hasher>(&self, state: &mut H) {
                state.write(&[$(self.$name as u8),*]);
            }
        }
    };
}

options! {
    disable_jit: bool { Setting::Flag(false) => false, Setting::Flag(true) => true }
    enable_x64: bool { Setting::Flag(false) => false, Setting::Flag(true) => true }
    numpy_dtype_promotion: DtypePromotion {
        Setting::Word("standard") => DtypePromotion::Standard,
        Setting::Word("strict") => DtypePromotion::Strict,
    }
    numpy_rank_promotion: Tolerance {
        Setting::Word("allow") => Tolerance::Allow,
        Setting::Word("warn") => Tolerance::Warn,
        Setting::Word("raise") => Tolerance::Raise,
    }
    default_matmul_precision: MatmulPrecision {
        Setting::None => MatmulPrecision::Unset,
        Setting::Word("default") => MatmulPrecision::Default,
        Setting::Word("high") => MatmulPrecision::High,
        Setting::Word("highest") => MatmulPrecision::Highest,
        Setting::Word("bfloat16") => MatmulPrecision::Bfloat16,
        Setting::Word("tensorfloat32") => MatmulPrecision::TensorFloat32,
        Setting::Word("float32") => MatmulPrecision::Float32,
        Setting::Word("ANY_F8_ANY_F8_F32") => MatmulPrecision::AnyF8AnyF8F32,
        Setting::Word("ANY_F8_ANY_F8_F32_FAST_ACCUM") => MatmulPrecision::AnyF8AnyF8F32FastAccum,
        Setting::Word("ANY_F8_ANY_F8_ANY") => MatmulPrecision::AnyF8AnyF8Any,
        Setting::Word("ANY_F8_ANY_F8_ANY_FAST_ACCUM") => MatmulPrecision::AnyF8AnyF8AnyFastAccum,
        Setting::Word("F16_F16_F16") => MatmulPrecision::F16F16F16,
        Setting::Word("F16_F16_F32") => MatmulPrecision::F16F16F32,
        Setting::Word("BF16_BF16_BF16") => MatmulPrecision::Bf16Bf16Bf16,
        Setting::Word("BF16_BF16_F32") => MatmulPrecision::Bf16Bf16F32,
        Setting::Word("BF16_BF16_F32_X3") => MatmulPrecision::Bf16Bf16F32X3,
        Setting::Word("BF16_BF16_F32_X6") => MatmulPrecision::Bf16Bf16F32X6,
        Setting::Word("BF16_BF16_F32_X9") => MatmulPrecision::Bf16Bf16F32X9,
        Setting::Word("TF32_TF32_F32") => MatmulPrecision::Tf32Tf32F32,
        Setting::Word("TF32_TF32_F32_X3") => MatmulPrecision::Tf32Tf32F32X3,
        Setting::Word("F32_F32_F32") => MatmulPrecision::F32F32F32,
        Setting::Word("F64_F64_F64") => MatmulPrecision::F64F64F64,
    }
    /// For random keys that are plain `uint32` words.
    legacy_prng_key: Tolerance {
        Setting::Word("allow") => Tolerance::Allow,
        Setting::Word("warn") => Tolerance::Warn,
        Setting::Word("error") => Tolerance::Raise,
    }
    /// `false` selects the random streams of JAX before 0.5.
    threefry_partitionable: bool { Setting::Flag(true) => true, Setting::Flag(false) => false }
    check_tracer_leaks: bool { Setting::Flag(false) => false, Setting::Flag(true) => true }
    check_static_indices: bool { Setting::Flag(false) => false, Setting::Flag(true) => true }
    allow_f16_reductions: bool { Setting::Flag(true) => true, Setting::Flag(false) => false }
}

#[cfg(test)]
mod tests {
    use ferrax_ir::KeyBytes;

    use super::*;

    #[test]
    fn each_setting_reads_back_and_has_a_key_of_its_own() {
        let usual = Options::default();
        let mut keys = vec![KeyBytes::of(usual)];
        for &(name, settings) in Options::ALL {
            assert_eq!(usual.get(name), Some(settings[0]));
            assert_eq!(usual.with(name, Setting::Word("other")), None);
            for &setting in &settings[1..] {
                let changed = usual.with(name, setting).unwrap();
                assert_eq!(changed.get(name), Some(setting));
                assert!(!keys.contains(&KeyBytes::of(changed)));
                keys.push(KeyBytes::of(changed));
            }
        }
    }
}
