//! How each architecture's code refers to a symbol.

#![forbid(unsafe_code)]

use object::{Architecture, elf};

const IS_ARM: bool = cfg!(target_arch = "aarch64");

/// That of this process.
pub const ARCHITECTURE: Architecture =
    if IS_ARM { Architecture::Aarch64 } else { Architecture::X86_64 };

pub const JUMP_TO_PRECEDING_ADDRESS: [u8; 8] = if IS_ARM {
    // ldr x16, .-8; br x16
    [0xd0, 0xff, 0xff, 0x58, 0x00, 0x02, 0x1f, 0xd6]
} else {
    // jmp *-14(%rip)
    [0xff, 0x25, 0xf2, 0xff, 0xff, 0xff, 0, 0]
};

/// A reference, with the addresses that it may be made of.
pub struct Site {
    pub place: i64,
    pub symbol: i64,
    /// The symbol, or if that is far away, nearby code that jumps to it.
    pub callee: i64,
    /// Where the symbol's address is stored.
    pub slot: i64,
    pub addend: i64,
    /// The four bytes at the place.
    pub old: u32,
}

/// The bytes that belong at the place.
pub fn apply(r#type: u32, site: &Site) -> Result<Vec<u8>, String> {
    let absolute = if IS_ARM { elf::R_AARCH64_ABS64 } else { elf::R_X86_64_64 };
    if r#type == absolute {
        return Ok(site.symbol.wrapping_add(site.addend).to_le_bytes().into());
    }
    let word = if IS_ARM { on_arm(r#type, site) } else { on_x86(r#type, site) };
    Ok(word?.to_le_bytes().into())
}

fn on_x86(r#type: u32, site: &Site) -> Result<u32, String> {
    let target = match r#type {
        elf::R_X86_64_PC32 => site.symbol,
        elf::R_X86_64_PLT32 => site.callee,
        elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => site.slot,
        _ => return Err(unknown(r#type)),
    };
    field(site.distance_to(target), 32)
}

/// An address takes two instructions there: one for its block of 4 KiB, and one for its offset in that.
fn on_arm(r#type: u32, site: &Site) -> Result<u32, String> {
    let [symbol, slot] = [site.symbol, site.slot].map(|target| target.wrapping_add(site.addend));
    let block = |target: i64| {
        let blocks = field((target >> 12) - (site.place >> 12), 21)?;
        Ok(site.old | (blocks & 3) << 29 | (blocks >> 2) << 5)
    };
    // A load or a store counts its offset in its own size.
    let offset = |target: i64, bytes: u32| Ok(site.old | ((target as u32 & 0xfff) / bytes) << 10);
    match r#type {
        elf::R_AARCH64_PREL32 => field(site.distance_to(site.symbol), 32),
        elf::R_AARCH64_CALL26 | elf::R_AARCH64_JUMP26 => {
            Ok(site.old | field(site.distance_to(site.callee) / 4, 26)?)
        }
        elf::R_AARCH64_ADR_PREL_PG_HI21 => block(symbol),
        elf::R_AARCH64_ADR_GOT_PAGE => block(slot),
        elf::R_AARCH64_ADD_ABS_LO12_NC | elf::R_AARCH64_LDST8_ABS_LO12_NC => offset(symbol, 1),
        elf::R_AARCH64_LDST16_ABS_LO12_NC => offset(symbol, 2),
        elf::R_AARCH64_LDST32_ABS_LO12_NC => offset(symbol, 4),
        elf::R_AARCH64_LDST64_ABS_LO12_NC => offset(symbol, 8),
        elf::R_AARCH64_LDST128_ABS_LO12_NC => offset(symbol, 16),
        elf::R_AARCH64_LD64_GOT_LO12_NC => offset(slot, 8),
        _ => Err(unknown(r#type)),
    }
}

impl Site {
    fn distance_to(&self, target: i64) -> i64 {
        target.wrapping_add(self.addend).wrapping_sub(self.place)
    }
}

/// A signed number in so many bits.
fn field(number: i64, bits: u32) -> Result<u32, String> {
    let limit = 1 << (bits - 1);
    if !(-limit..limit).contains(&number) {
        return Err("it refers to something that is too far away".into());
    }
    Ok(number as u32 & (u32::MAX >> (32 - bits)))
}

fn unknown(r#type: u32) -> String {
    format!("it has a relocation of the unknown type {type}")
}
