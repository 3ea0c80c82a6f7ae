//! Looks at sixteen bytes of text at once. Each test gives a bit for each byte, the first lowest.

pub(crate) const LANES: usize = 16;

#[derive(Clone, Copy)]
pub(crate) struct Lanes<'a>(pub &'a [u8; LANES]);

#[cfg(target_arch = "x86_64")]
impl Lanes<'_> {
    #[inline(always)]
    pub fn equal_to(self, byte: u8) -> u32 {
        use std::arch::x86_64::{
            _mm_cmpeq_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_set1_epi8,
        };
        // SAFETY: every x86-64 processor has these instructions, and the load reads just these bytes.
        unsafe {
            let bytes = _mm_loadu_si128(self.0.as_ptr().cast());
            _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(byte as i8))) as u32
        }
    }

    #[inline(always)]
    pub fn at_most(self, byte: u8) -> u32 {
        use std::arch::x86_64::{
            _mm_cmpeq_epi8, _mm_loadu_si128, _mm_min_epu8, _mm_movemask_epi8, _mm_set1_epi8,
        };
        // SAFETY: as above.
        unsafe {
            let bytes = _mm_loadu_si128(self.0.as_ptr().cast());
            let lower = _mm_min_epu8(bytes, _mm_set1_epi8(byte as i8));
            _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, lower)) as u32
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl Lanes<'_> {
    #[inline(always)]
    pub fn equal_to(self, byte: u8) -> u32 {
        bits(self.0.map(|own| u8::from(own == byte)))
    }

    #[inline(always)]
    pub fn at_most(self, byte: u8) -> u32 {
        bits(self.0.map(|own| u8::from(own <= byte)))
    }
}

/// The compiler makes the `flags` with vector instructions, and a product gathers the low bits of eight
/// of them in its top byte.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn bits(flags: [u8; LANES]) -> u32 {
    let byte = |word: &[u8; 8]| u64::from_le_bytes(*word).wrapping_mul(0x0102_0408_1020_4080) >> 56;
    flags.as_chunks().0.iter().rev().fold(0, |all, word| all << 8 | byte(word) as u32)
}
