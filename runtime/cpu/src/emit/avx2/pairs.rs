//! AVX-512's instructions for a *pair*: two vectors in one register, which get the same bits as they
//! would apart. A bool stays a full lane, so a mask register never outlives its operation.

use iced_x86::Code::{self, *};
use iced_x86::Register::K1;

use super::assemble::{Arg, Assembler};

pub fn are_available() -> bool {
    is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512dq")
}

/// The instruction that does to pairs what `code` does to vectors, if that works lane by lane.
#[rustfmt::skip]
pub fn for_pairs(code: Code) -> Option<Code> {
    Some(match code {
        VEX_Vmovups_ymm_ymmm256 => EVEX_Vmovups_zmm_k1z_zmmm512,
        VEX_Vblendvps_ymm_ymm_ymmm256_ymm => BLEND,
        VEX_Vaddps_ymm_ymm_ymmm256 => EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vaddpd_ymm_ymm_ymmm256 => EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vsubps_ymm_ymm_ymmm256 => EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vsubpd_ymm_ymm_ymmm256 => EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vmulps_ymm_ymm_ymmm256 => EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vmulpd_ymm_ymm_ymmm256 => EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vdivps_ymm_ymm_ymmm256 => EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vdivpd_ymm_ymm_ymmm256 => EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vsqrtps_ymm_ymmm256 => EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er,
        VEX_Vsqrtpd_ymm_ymmm256 => EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er,
        VEX_Vminps_ymm_ymm_ymmm256 => EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae,
        VEX_Vminpd_ymm_ymm_ymmm256 => EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae,
        VEX_Vmaxps_ymm_ymm_ymmm256 => EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae,
        VEX_Vmaxpd_ymm_ymm_ymmm256 => EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae,
        VEX_Vcmpps_ymm_ymm_ymmm256_imm8 => EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae,
        VEX_Vcmppd_ymm_ymm_ymmm256_imm8 => EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae,
        VEX_Vroundps_ymm_ymmm256_imm8 => EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae,
        VEX_Vroundpd_ymm_ymmm256_imm8 => EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae,
        VEX_Vandps_ymm_ymm_ymmm256 => EVEX_Vandps_zmm_k1z_zmm_zmmm512b32,
        VEX_Vandnps_ymm_ymm_ymmm256 => EVEX_Vandnps_zmm_k1z_zmm_zmmm512b32,
        VEX_Vorps_ymm_ymm_ymmm256 => EVEX_Vorps_zmm_k1z_zmm_zmmm512b32,
        VEX_Vxorps_ymm_ymm_ymmm256 => EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpaddd_ymm_ymm_ymmm256 => EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpaddq_ymm_ymm_ymmm256 => EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64,
        VEX_Vpsubd_ymm_ymm_ymmm256 => EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpsubq_ymm_ymm_ymmm256 => EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64,
        VEX_Vpmulld_ymm_ymm_ymmm256 => EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpmuludq_ymm_ymm_ymmm256 => EVEX_Vpmuludq_zmm_k1z_zmm_zmmm512b64,
        VEX_Vpabsd_ymm_ymmm256 => EVEX_Vpabsd_zmm_k1z_zmmm512b32,
        VEX_Vpminsd_ymm_ymm_ymmm256 => EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpmaxsd_ymm_ymm_ymmm256 => EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpminud_ymm_ymm_ymmm256 => EVEX_Vpminud_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpmaxud_ymm_ymm_ymmm256 => EVEX_Vpmaxud_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpcmpeqd_ymm_ymm_ymmm256 => EVEX_Vpcmpeqd_kr_k1_zmm_zmmm512b32,
        VEX_Vpcmpeqq_ymm_ymm_ymmm256 => EVEX_Vpcmpeqq_kr_k1_zmm_zmmm512b64,
        VEX_Vpcmpgtd_ymm_ymm_ymmm256 => EVEX_Vpcmpgtd_kr_k1_zmm_zmmm512b32,
        VEX_Vpcmpgtq_ymm_ymm_ymmm256 => EVEX_Vpcmpgtq_kr_k1_zmm_zmmm512b64,
        VEX_Vpsllvd_ymm_ymm_ymmm256 => EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpsllvq_ymm_ymm_ymmm256 => EVEX_Vpsllvq_zmm_k1z_zmm_zmmm512b64,
        VEX_Vpsrlvd_ymm_ymm_ymmm256 => EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpsrlvq_ymm_ymm_ymmm256 => EVEX_Vpsrlvq_zmm_k1z_zmm_zmmm512b64,
        VEX_Vpsravd_ymm_ymm_ymmm256 => EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32,
        VEX_Vpslld_ymm_ymm_imm8 => EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8,
        VEX_Vpsllq_ymm_ymm_imm8 => EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8,
        VEX_Vpsrld_ymm_ymm_imm8 => EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8,
        VEX_Vpsrlq_ymm_ymm_imm8 => EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8,
        VEX_Vpsrad_ymm_ymm_imm8 => EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8,
        VEX_Vcvtdq2ps_ymm_ymmm256 => EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er,
        VEX_Vcvttps2dq_ymm_ymmm256 => EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae,
        VEX_Vfmadd132ps_ymm_ymm_ymmm256 => EVEX_Vfmadd132ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfmadd213ps_ymm_ymm_ymmm256 => EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfmadd231ps_ymm_ymm_ymmm256 => EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfmadd132pd_ymm_ymm_ymmm256 => EVEX_Vfmadd132pd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vfmadd213pd_ymm_ymm_ymmm256 => EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vfmadd231pd_ymm_ymm_ymmm256 => EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vfmsub132ps_ymm_ymm_ymmm256 => EVEX_Vfmsub132ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfmsub213ps_ymm_ymm_ymmm256 => EVEX_Vfmsub213ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfmsub231ps_ymm_ymm_ymmm256 => EVEX_Vfmsub231ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfmsub132pd_ymm_ymm_ymmm256 => EVEX_Vfmsub132pd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vfmsub213pd_ymm_ymm_ymmm256 => EVEX_Vfmsub213pd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vfmsub231pd_ymm_ymm_ymmm256 => EVEX_Vfmsub231pd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vfnmadd132ps_ymm_ymm_ymmm256 => EVEX_Vfnmadd132ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfnmadd213ps_ymm_ymm_ymmm256 => EVEX_Vfnmadd213ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfnmadd231ps_ymm_ymm_ymmm256 => EVEX_Vfnmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfnmadd132pd_ymm_ymm_ymmm256 => EVEX_Vfnmadd132pd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vfnmadd213pd_ymm_ymm_ymmm256 => EVEX_Vfnmadd213pd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vfnmadd231pd_ymm_ymm_ymmm256 => EVEX_Vfnmadd231pd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vfnmsub132ps_ymm_ymm_ymmm256 => EVEX_Vfnmsub132ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfnmsub213ps_ymm_ymm_ymmm256 => EVEX_Vfnmsub213ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfnmsub231ps_ymm_ymm_ymmm256 => EVEX_Vfnmsub231ps_zmm_k1z_zmm_zmmm512b32_er,
        VEX_Vfnmsub132pd_ymm_ymm_ymmm256 => EVEX_Vfnmsub132pd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vfnmsub213pd_ymm_ymm_ymmm256 => EVEX_Vfnmsub213pd_zmm_k1z_zmm_zmmm512b64_er,
        VEX_Vfnmsub231pd_ymm_ymm_ymmm256 => EVEX_Vfnmsub231pd_zmm_k1z_zmm_zmmm512b64_er,
        _ => return None,
    })
}

/// Takes the operands of AVX2's blend.
const BLEND: Code = EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8;

impl Assembler {
    /// Emits an instruction whose operands are AVX2's, where AVX-512 wants others.
    pub fn emit_as_written(&mut self, code: Code, args: &[Arg]) {
        let spread = match code {
            BLEND => return self.blend_pairs(args[0], args[3], args[2], args[1]),
            EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae
            | EVEX_Vpcmpeqd_kr_k1_zmm_zmmm512b32
            | EVEX_Vpcmpgtd_kr_k1_zmm_zmmm512b32 => EVEX_Vpmovm2d_zmm_kr,
            EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae
            | EVEX_Vpcmpeqq_kr_k1_zmm_zmmm512b64
            | EVEX_Vpcmpgtq_kr_k1_zmm_zmmm512b64 => EVEX_Vpmovm2q_zmm_kr,
            _ => return self.emit(code, args),
        };
        self.emit(code, &[&[K1.into()], &args[1..]].concat());
        self.emit(spread, &[args[0], K1.into()]);
    }

    /// The instruction overwrites its first operand, so its truth table depends on which that is.
    fn blend_pairs(&mut self, result: Arg, mask: Arg, if_true: Arg, if_false: Arg) {
        let (middle, last, table) = if result == if_false {
            (mask, if_true, 0xb8)
        } else if result == if_true {
            (mask, if_false, 0xe2)
        } else {
            if result != mask {
                self.emit(EVEX_Vmovups_zmm_k1z_zmmm512, &[result, mask]);
            }
            (if_false, if_true, 0xac)
        };
        self.emit(BLEND, &[result, middle, last, Arg::Byte(table)]);
    }
}
