//! Links a relocatable object into this process, so that making one needs no linker.

use std::collections::HashMap;
use std::error::Error;
use std::ptr::null_mut;

use hlolink_contract::OBJECT_ENTRY;
use object::read::elf::{ElfFile64, FileHeader};
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget,
    SectionFlags, SectionIndex, SymbolIndex, elf,
};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags};

use super::relocations::{ARCHITECTURE, JUMP_TO_PRECEDING_ADDRESS, Site, apply};
use super::{Address, builtins};

type File<'a> = ElfFile64<'a, LittleEndian>;
type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Each symbol has a slot: its address, and then code that jumps there from anywhere in the image.
const SLOT: usize = 16;

pub fn is_relocatable(code: &[u8]) -> bool {
    elf::FileHeader64::parse(code).is_ok_and(|header| header.e_type(LittleEndian) == elf::ET_REL)
}

/// Gives the entry. The code stays loaded for good.
pub fn load(code: &[u8]) -> Result<Address> {
    let file = File::parse(code)?;
    if file.architecture() != ARCHITECTURE {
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
    // Linux also brings Arm's instruction cache up to date when a page becomes executable.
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
            end = end.next_multiple_of(rustix::param::page_size());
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
    for section in file.sections() {
        let Some(&start) = layout.sections.get(&section.index()) else { continue };
        let data = section.data()?;
        room(image, start, data.len())?.copy_from_slice(data);
        for (offset, relocation) in section.relocations() {
            let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type }) =
                (relocation.target(), relocation.flags())
            else {
                return Err("it has a relocation with no symbol".into());
            };
            let (address, slot) = (layout.address(file, symbol, base)?, symbol.0 * SLOT);
            let filled = [&address.to_le_bytes()[..], &JUMP_TO_PRECEDING_ADDRESS].concat();
            room(image, slot, filled.len())?.copy_from_slice(&filled);
            let at = start.wrapping_add(offset as usize);
            let is_near = (base..base + layout.bytes).contains(&address);
            let site = Site {
                place: base.wrapping_add(at) as i64,
                symbol: address as i64,
                callee: if is_near { address } else { base + slot + size_of::<usize>() } as i64,
                slot: (base + slot) as i64,
                addend: relocation.addend(),
                old: u32::from_le_bytes(room(image, at, 4)?.try_into()?),
            };
            let new = apply(r_type, &site)?;
            room(image, at, new.len())?.copy_from_slice(&new);
        }
    }
    Ok(())
}

fn room(image: &mut [u8], at: usize, bytes: usize) -> Result<&mut [u8]> {
    let room = image.get_mut(at..).and_then(|rest| rest.get_mut(..bytes));
    Ok(room.ok_or("it reaches outside itself")?)
}
