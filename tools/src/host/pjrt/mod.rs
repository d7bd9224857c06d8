//! The PJRT host: a plugin in this process, with no Python.
//!
//! A process runs one program and exits, so the plugin's objects are never destroyed.

mod api;
mod structs;

use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use hlolink_contract::{Abi, Platform, TensorType};
use hlolink_passes::Program;

use self::api::Api;
use self::structs::{Function, Handle, Headed, NamedValue};
use super::Host;
use super::platform::{Extension, facts};
use crate::dtypes::names;
use crate::progress::Shown;
use crate::runtime::Runtime;

/// A `CompileOptionsProto` whose build options (field 3) ask for one replica (4), one partition (5) and
/// the Shardy partitioner (19). The device ordinal (1) is -1, since the default of 0 may not be visible.
const COMPILE_OPTIONS: &[u8] =
    b"\x1a\x12\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x20\x01\x28\x01\x98\x01\x01";

pub struct Pjrt {
    runtime: &'static Runtime,
    api: Api,
    client: Handle,
    device: Handle,
}

impl Pjrt {
    pub fn start(plugin: &Path, folder: &Path, platform: Platform) -> Result<Self> {
        let runtime = Runtime::get()?;
        runtime.add_kernel_path(folder)?;
        // A bare name would otherwise be looked for only in the system's folders.
        let path =
            std::path::absolute(plugin).ok().filter(|path| path.exists()).unwrap_or(plugin.into());
        let ordinal = match facts(platform).device_function {
            Some(function) => Some(runtime.device(function)?),
            None => None,
        };
        Self::connect(runtime, &path, platform, ordinal)
            .with_context(|| format!("cannot use the PJRT plugin '{}'", plugin.display()))
    }

    fn connect(
        runtime: &'static Runtime,
        plugin: &Path,
        platform: Platform,
        ordinal: Option<i32>,
    ) -> Result<Self> {
        let api = Api::load(plugin)?;
        let client = create_client(api, ordinal)?;
        // SAFETY: each call gets the client that the plugin made, which owns the lists that come back.
        let (name, devices) = unsafe {
            let named = api.call(structs::ClientPlatformName { client, ..Function::zeroed() })?;
            let listed = api.call(structs::ClientDevices { client, ..Function::zeroed() })?;
            (
                api::list(named.platform_name, named.platform_name_size),
                api::list(listed.addressable_devices, listed.num_addressable_devices),
            )
        };
        let name = String::from_utf8_lossy(name);
        ensure!(name == platform.name(), "it is for '{name}', not for {}", facts(platform).title);
        register_targets(api, runtime, platform)?;
        Ok(Self { runtime, api, client, device: *devices.first().context("it has no device")? })
    }

    fn compile(&self, text: &str) -> Result<Handle> {
        const FORMAT: &[u8] = b"mlir";
        let program = Headed::new(structs::Program {
            code: text.as_ptr(),
            code_size: text.len(),
            format: FORMAT.as_ptr(),
            format_size: FORMAT.len(),
        });
        let arguments = structs::ClientCompile {
            client: self.client,
            program: &program,
            compile_options: COMPILE_OPTIONS.as_ptr(),
            compile_options_size: COMPILE_OPTIONS.len(),
            executable: null_mut(),
        };
        // SAFETY: the client is live, and the program outlives the call.
        Ok(unsafe { self.api.call(arguments) }
            .map_err(super::message::tidy)
            .context("the PJRT plugin cannot compile the module")?
            .executable)
    }

    fn upload(&self, r#type: &TensorType, data: &[u8]) -> Result<Handle> {
        assert_eq!(data.len(), r#type.bytes());
        let arguments = structs::BufferFromHostBuffer {
            client: self.client,
            data: data.as_ptr(),
            r#type: names(r#type.dtype).pjrt,
            dims: r#type.dims.as_ptr(),
            num_dims: r#type.dims.len(),
            host_buffer_semantics: structs::COPY_DURING_CALL,
            device: self.device,
            ..Function::zeroed()
        };
        // SAFETY: the data has this type, and the plugin copies it during the call.
        Ok(unsafe { self.api.call(arguments) }?.buffer)
    }

    fn download(&self, r#type: &TensorType, buffer: Handle) -> Result<Vec<u8>> {
        let mut data = vec![0; r#type.bytes()];
        let arguments = structs::BufferToHostBuffer {
            src: buffer,
            dst: data.as_mut_ptr(),
            dst_size: data.len(),
            ..Function::zeroed()
        };
        // SAFETY: the plugin checks the length, and has finished writing once the event is ready.
        unsafe { self.api.call(structs::EventAwait { event: self.api.call(arguments)?.event }) }
            .map(|_| data)
    }
}

impl Host for Pjrt {
    fn place(&mut self) -> Result<(i32, i32)> {
        self.runtime.init().and_then(|()| self.runtime.place())
    }

    fn execute(
        &mut self,
        program: &Program,
        inputs: Vec<Vec<u8>>,
        compiling: Shown,
    ) -> Result<Vec<Vec<u8>>> {
        let executable = self.compile(&program.text)?;
        drop(compiling);
        let inputs =
            program.arguments.iter().zip(inputs).map(|(r#type, data)| self.upload(r#type, &data));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let (mut outputs, mut event) = (vec![null_mut(); program.results.len()], null_mut());
        let (options, input_list, output_list) =
            (Headed::new([0; 32]), inputs.as_ptr(), outputs.as_mut_ptr());
        let arguments = structs::Execute {
            executable,
            options: &options,
            argument_lists: &input_list,
            num_devices: 1,
            num_args: inputs.len(),
            output_lists: &output_list,
            device_complete_events: &mut event,
            execute_device: null_mut(),
        };
        // SAFETY: each list has one entry, for the one device, and there is a slot for each result of `@main`.
        unsafe {
            self.api.call(arguments)?;
            self.api.call(structs::EventAwait { event })?;
        }
        let results = program
            .results
            .iter()
            .zip(outputs)
            .map(|(r#type, buffer)| self.download(r#type, buffer));
        let results = results.collect::<Result<_>>()?;
        self.runtime.finish().map(|()| results)
    }

    fn finalize(&mut self) -> Result<()> {
        self.runtime.finalize()
    }

    fn abort(&mut self) {
        self.runtime.abort()
    }
}

/// `ordinal` is the one device that the client may see, on a platform that has several.
fn create_client(api: Api, ordinal: Option<i32>) -> Result<Handle> {
    let visible: Vec<i64> = ordinal.into_iter().map(i64::from).collect();
    let mut options = Vec::new();
    if ordinal.is_some() {
        options.push(NamedValue::list("visible_devices", &visible));
        // Ranks may share a device, so none takes most of its memory in advance.
        options.push(NamedValue::flag("preallocate", false));
    }
    let arguments = structs::ClientCreate {
        create_options: options.as_ptr(),
        num_options: options.len(),
        ..Function::zeroed()
    };
    // SAFETY: the options, and the list that one points to, outlive the calls.
    unsafe {
        api.call(structs::PluginInitialize {})?;
        Ok(api.call(arguments)?.client)
    }
}

fn register_targets(api: Api, runtime: &'static Runtime, platform: Platform) -> Result<()> {
    for target in runtime.targets().iter().filter(|target| target.is_for(platform)) {
        let name = target.name().to_bytes();
        let is_typed = target.api_version == Abi::Ffi.api_version();
        // SAFETY: the runtime stays loaded, and `api_version` tells each handler's kind.
        unsafe {
            match facts(platform).extension {
                Extension::Ffi if is_typed => api.register_handler(name, target.handler)?,
                Extension::Ffi => {}
                Extension::GpuCustomCall => api.register_on_gpu(name, target.handler, is_typed)?,
            }
        }
    }
    Ok(())
}
