//! The PJRT host: a plugin in this process, with no Python.
//!
//! A process runs one program and exits, so the plugin's objects are never destroyed.

mod api;

use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use hlolink_contract::{Abi, Platform, TensorType};
use hlolink_passes::Program;

use self::api::{Api, Function, Handle, Headed, NamedValue};
use super::Host;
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
        let gpu = (platform == Platform::Cuda).then(|| runtime.cuda_device()).transpose()?;
        Self::connect(runtime, &path, gpu)
            .with_context(|| format!("cannot use the PJRT plugin '{}'", plugin.display()))
    }

    fn connect(runtime: &'static Runtime, plugin: &Path, gpu: Option<i32>) -> Result<Self> {
        let (api, visible) = (Api::load(plugin)?, [gpu.unwrap_or(0).into()]);
        let (platform, options) = match gpu {
            None => (Platform::Cpu, vec![]),
            // Ranks may share a GPU, so none takes most of its memory in advance.
            Some(_) => (
                Platform::Cuda,
                vec![
                    NamedValue::list("visible_devices", &visible),
                    NamedValue::flag("preallocate", false),
                ],
            ),
        };
        // SAFETY: each call gets the client that the plugin made, which owns the spans that come back.
        unsafe {
            api.call(api::PluginInitialize {})?;
            let options = options[..].into();
            let client = api.call(api::ClientCreate { options, ..Function::zeroed() })?.client;
            let name =
                api.call(api::ClientPlatformName { client, ..Function::zeroed() })?.name.get();
            let name = String::from_utf8_lossy(name);
            ensure!(
                name == platform.to_string(),
                "it is for '{name}', not for {}",
                if gpu.is_some() { "CUDA" } else { "the CPU" }
            );
            for target in runtime.targets().iter().filter(|target| target.platform() == platform) {
                let (name, is_typed) =
                    (target.name().to_bytes(), target.api_version == Abi::Ffi.api_version());
                match platform {
                    Platform::Cpu if is_typed => api.register_handler(name, target.handler)?,
                    Platform::Cpu => {}
                    Platform::Cuda => api.register_on_gpu(name, target.handler, is_typed)?,
                }
            }
            let devices =
                api.call(api::ClientDevices { client, ..Function::zeroed() })?.devices.get();
            Ok(Self { runtime, api, client, device: *devices.first().context("it has no device")? })
        }
    }

    fn compile(&self, text: &str) -> Result<Handle> {
        let program =
            Headed::new(api::Program { code: text.as_bytes().into(), format: b"mlir"[..].into() });
        let arguments = api::ClientCompile {
            client: self.client,
            program: &program,
            options: COMPILE_OPTIONS.into(),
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
        let arguments = api::BufferFromHostBuffer {
            client: self.client,
            data: data.as_ptr(),
            r#type: names(r#type.dtype).pjrt,
            dims: r#type.dims[..].into(),
            device: self.device,
            ..Function::zeroed()
        };
        // SAFETY: the data has this type, and semantics 0 has the plugin copy it during the call.
        Ok(unsafe { self.api.call(arguments) }?.buffer)
    }

    fn download(&self, r#type: &TensorType, buffer: Handle) -> Result<Vec<u8>> {
        let mut data = vec![0; r#type.bytes()];
        let into = api::Span(data.as_mut_ptr(), data.len());
        let arguments = api::BufferToHostBuffer { buffer, data: into, ..Function::zeroed() };
        // SAFETY: the plugin checks the length, and has finished writing once the event is ready.
        unsafe { self.api.call(api::EventAwait { event: self.api.call(arguments)?.done }) }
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
        let arguments = api::Execute {
            executable,
            options: &options,
            arguments: &input_list,
            device_count: 1,
            argument_count: inputs.len(),
            outputs: &output_list,
            done: &mut event,
            device: null_mut(),
        };
        // SAFETY: each list has one entry, for the one device, and there is a slot for each result of `@main`.
        unsafe {
            self.api.call(arguments)?;
            self.api.call(api::EventAwait { event })?;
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
