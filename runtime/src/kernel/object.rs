//! Links an x86-64 relocatable object into this process, so that making one needs no linker.

use std::collections::HashMap;
use std::error::Error;
use std::ptr::null_mut;

use hlolink_contract::OBJECT_ENTRY;
use object::read::elf::{ElfFile64, FileHeader};
use object::{
    Architecture, LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags,
    RelocationTarget, SectionFlags, SectionIndex, SymbolIndex, elf,
};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};

use super::{Address, builtins};

type File<'a> = ElfFile64<'a, LittleEndian>;
type Result<T> = std::result::Result<T, Box<dyn Error>>;

const PAGE: usize = 4096;
/// Each symbol has a slot: its address, and then code that jumps there from anywhere in the image.
const SLOT: usize = 16;
const JUMP_TO_PRECEDING_ADDRESS: [u8; 6] = [0xff, 0x25, 0xf2, 0xff, 0xff, 0xff];

pub fn is_relocatable(code: &[u8]) -> bool {
    elf::FileHeader64::parse(code).is_ok_and(|header| header.e_type(LittleEndian) == elf::ET_REL)
}

/// Gives the entry. The code stays loaded for good.
pub fn load(code: &[u8]) -> Result<Address> {
    let file = File::parse(code)?;
    if file.architecture() != Architecture::X86_64 || !cfg!(target_arch = "x86_64") {
        return Err("it was compiled for another architecture".into());
    }
    let layout = Layout::of(&file)?;
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is new, that long and filled with zeros, and is never unmapped.
    let image = unsafe {
        let start =
            rustix::mm::mmap_anonymous(null_mut(), layout.bytes, access, MapFlags::PRIVATE)?;
        std::slice::from_raw_parts_mut(start.cast::<u8>(), layout.bytes)
    };
    link(&file, &layout, image)?;
    let entry = file.symbol_by_name(OBJECT_ENTRY).filter(ObjectSymbol::is_definition);
    let start = image.as_mut_ptr();
    let entry = layout.address(&file, entry.ok_or("it has no entry")?.index(), start.addr())?;
    // SAFETY: these are whole pages of the mapping, and nothing writes them again.
    unsafe {
        rustix::mm::mprotect(
            start.cast(),
            layout.code_bytes,
            MprotectFlags::READ | MprotectFlags::EXEC,
        )?;
    }
    Ok(Address(start.with_addr(entry).cast()))
}

/// The slots, the code and the constants, and then on pages of their own the variables.
struct Layout {
    sections: HashMap<SectionIndex, usize>,
    code_bytes: usize,
    bytes: usize,
}

impl Layout {
    fn of(file: &File<'_>) -> Result<Self> {
        let (mut sections, mut ends) = (HashMap::new(), [0; 2]);
        let mut end = file.elf_symbol_table().len() * SLOT;
        for (part, writable) in [0, elf::SHF_WRITE].into_iter().enumerate() {
            for section in file.sections() {
                let SectionFlags::Elf { sh_flags } = section.flags() else { continue };
                if sh_flags as u32 & (elf::SHF_ALLOC | elf::SHF_WRITE) == elf::SHF_ALLOC | writable
                {
                    let (size, align) =
                        (u32::try_from(section.size())?, u32::try_from(section.align())?);
                    let start = end.next_multiple_of(align.max(1) as usize);
                    sections.insert(section.index(), start);
                    end = start + size as usize;
                }
            }
            end = end.next_multiple_of(PAGE);
            ends[part] = end;
        }
        Ok(Self { sections, code_bytes: ends[0], bytes: ends[1] })
    }

    fn address(&self, file: &File<'_>, symbol: SymbolIndex, base: usize) -> Result<usize> {
        let symbol = file.symbol_by_index(symbol)?;
        if let Some(offset) = symbol.section_index().and_then(|index| self.sections.get(&index)) {
            return Ok((base + offset).wrapping_add(symbol.address() as usize));
        }
        let name = symbol.name()?;
        Ok(builtins::find(name).ok_or(format!("the C library lacks '{name}'"))?)
    }
}

fn link(file: &File<'_>, layout: &Layout, image: &mut [u8]) -> Result<()> {
    let base = image.as_ptr().addr();
    let mut write = |at: usize, bytes: &[u8]| -> Result<()> {
        let room = image.get_mut(at..).and_then(|rest| rest.get_mut(..bytes.len()));
        room.ok_or("it reaches outside itself")?.copy_from_slice(bytes);
        Ok(())
    };
    for section in file.sections() {
        let Some(&start) = layout.sections.get(&section.index()) else { continue };
        write(start, section.data()?)?;
        for (offset, relocation) in section.relocations() {
            let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                (relocation.target(), relocation.flags())
            else {
                return Err("it has a relocation with no symbol".into());
            };
            let (address, slot) = (layout.address(file, symbol, base)?, symbol.0 * SLOT);
            write(slot, &[&address.to_le_bytes()[..], &JUMP_TO_PRECEDING_ADDRESS].concat())?;
            let at = start.wrapping_add(offset as usize);
            let is_near = (base..base + layout.bytes).contains(&address);
            let plus_addend = |target: usize| (target as i64).wrapping_add(relocation.addend());
            let target = match r_type {
                elf::R_X86_64_64 => {
                    write(at, &plus_addend(address).to_le_bytes())?;
                    continue;
                }
                elf::R_X86_64_PLT32 if !is_near => base + slot + size_of::<usize>(),
                elf::R_X86_64_PLT32 | elf::R_X86_64_PC32 => address,
                elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => {
                    base + slot
                }
                _ => return Err(format!("it has a relocation of the unknown type {r_type}").into()),
            };
            let distance = plus_addend(target.wrapping_sub(base).wrapping_sub(at));
            write(at, &i32::try_from(distance)?.to_le_bytes())?;
        }
    }
    Ok(())
}
