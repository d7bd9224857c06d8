//! Decides where a module runs.

#![forbid(unsafe_code)]

use anyhow::{Context, Result, bail, ensure};
use hlolink_passes::export::PlatformIndex;
use hlolink_passes::{Platform, Program};

use super::arguments::Arguments;
use crate::export::Module;

/// Gives the platform that the command line or the export's file asks for, if either does, and
/// makes an export for several platforms one for that.
pub fn choose(arguments: &Arguments, module: &mut Module) -> Result<Option<Platform>> {
    let name = &module.name;
    let takes_index = module.interface.platform_index != PlatformIndex::Absent;
    ensure!(
        takes_index || arguments.platform_index.is_none(),
        "--platform-index is for an export for several platforms, and '{name}' is not one"
    );
    if module.platforms.is_empty() {
        if let Some(index) = index_without_list(arguments, module)? {
            module.bind_platform(index)?;
        }
        return Ok(arguments.platform);
    }
    let wanted = arguments.platform.as_ref().map_or(Platform::ALL, std::slice::from_ref);
    let place = |&platform: &Platform| {
        let index = module.platforms.iter().position(|listed| listed == platform.name())?;
        Some((platform, index as u32))
    };
    let (platform, index) = wanted.iter().find_map(place).with_context(|| {
        let wanted: Vec<_> = wanted.iter().map(|platform| platform.name()).collect();
        let (listed, wanted) = (module.platforms.join(" and "), wanted.join(" or "));
        format!("'{name}' was exported for {listed}, so it cannot run on {wanted}")
    })?;
    ensure!(
        arguments.platform_index.is_none_or(|given| given == index),
        "{platform} has the index {index} in '{name}', so leave out --platform-index"
    );
    if takes_index {
        module.bind_platform(index)?;
    }
    Ok(Some(platform))
}

/// Checks that all of a program's calls were lowered for the platform.
pub fn check(program: &Program, platform: Platform) -> Result<()> {
    match program.targets.iter().find(|target| target.platform != platform) {
        Some(other) => bail!(
            "the module has calls that were lowered with platform={}, so it cannot run on {platform}",
            other.platform
        ),
        None => Ok(()),
    }
}

/// The index to bind in a module whose file does not list its platforms.
fn index_without_list(arguments: &Arguments, module: &Module) -> Result<Option<u32>> {
    let is_an_input = arguments.inputs.len() == module.interface.arguments.len();
    match module.interface.platform_index {
        PlatformIndex::Absent => Ok(None),
        _ if arguments.platform_index.is_some() => Ok(arguments.platform_index),
        // It may be passed as any other argument is.
        _ if is_an_input => Ok(None),
        PlatformIndex::Unused => Ok(Some(0)),
        PlatformIndex::Used => bail!(
            "'{}' was exported for several platforms, and does not say which; save \
             `exported.serialize()`, or pass --platform-index with this one's place in `exported.platforms`",
            module.name
        ),
    }
}
