//! Taichi's metadata: a kernel that is read has a signature that can be printed and checked.

#![forbid(unsafe_code)]

use hlolink_contract::DType;
use hlolink_taichi::{Error, Kernel};

/// An input is `metadata.tcb`. Its length is put right, and each kernel gets no code.
pub fn run(input: &[u8]) -> bool {
    _ = Kernel::unpack(input, "k");
    let packed = [&(input.len() as u64).to_le_bytes(), input.get(8..).unwrap_or_default()].concat();
    let Err(Error::NoKernel(_, names)) = Kernel::unpack(&packed, "/") else { return false };
    for name in names.split('\'').skip(1).step_by(2) {
        match Kernel::unpack(&packed, name) {
            Ok(kernel) => {
                assert_eq!(kernel.pack(), packed);
                let parameters = &kernel.signature.0;
                assert!(parameters.iter().all(|parameter| !parameter.to_string().is_empty()));
                let inputs = parameters.iter().map(|_| (DType::F32, &[4][..]));
                _ = kernel.signature.check(inputs, [].into_iter());
            }
            Err(error) => _ = crate::refused(&error.to_string()),
        }
    }
    true
}

/// A kernel `k` of one f32 by value. `run.sh` adds modules that Taichi has saved.
pub fn seeds() -> Vec<Vec<u8>> {
    let (long, word) = (|n: u64| n.to_le_bytes().to_vec(), |n: u32| n.to_le_bytes().to_vec());
    let name = [long(1), b"k".to_vec()].concat();
    let (f32_type, no_type) = ([word(0), word(1)].concat(), [word(u32::MAX), long(0)].concat());
    let module = [long(0), vec![1, 0, 7, 0, 4, 0], long(0), long(0), long(1), name.clone(), name];
    let parameter = [long(1), long(1), word(0), vec![0; 14], f32_type, vec![0; 13]];
    let rest = [vec![0; 40], no_type.clone(), no_type];
    vec![[module.concat(), parameter.concat(), rest.concat()].concat()]
}
