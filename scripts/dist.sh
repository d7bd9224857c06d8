#!/usr/bin/env bash
# Packs the tools and the package into target/dist: a tarball and two wheels. `make dist` runs this.
set -euo pipefail
cd "$(dirname "$0")/.."

built=target/release
version=$("$built/hlolink" --version | cut -d' ' -f2)
name=hlolink-$version-$(uname -m)-linux
root=target/dist/$name
rm -rf target/dist

for family in openmpi mpich; do
  if [[ ! -f $built/libhlolink_mpi_$family.so ]]; then
    echo "dist: there is no adapter for $family; install lib$family-dev, and run \`make dist\` again" >&2
    exit 1
  fi
done
for tool in hlolink hlolink-opt; do install -Ds "$built/start-$tool" "$root/bin/$tool"; done
install -Ds -t "$root/lib" "$built"/libhlolink_{tools,runtime,mpi_openmpi,mpi_mpich}.so target/plugin/libhlolink_plugin.so
install -Dm644 -t "$root/include" runtime/include/*.h
mkdir -p "$root/lib/pkgconfig"
cat >"$root/lib/pkgconfig/hlolink.pc" <<PC
prefix=\${pcfiledir}/../..
libdir=\${prefix}/lib
includedir=\${prefix}/include

Name: hlolink
Description: XLA custom-call targets for MPI and native kernels
Version: $version
Libs: -L\${libdir} -Wl,-rpath,\${libdir} -lhlolink_runtime
Cflags: -I\${includedir}
PC

for completions in bash:bash-completion/completions/hlolink zsh:zsh/site-functions/_hlolink \
  fish:fish/vendor_completions.d/hlolink.fish; do
  "$built/hlolink" completions "${completions%%:*}" | install -Dm644 /dev/stdin "$root/share/${completions#*:}"
done
tar -c --exclude=__pycache__ README.md LICENSE docs examples | tar -x -C "$root"

tar -czf "$root.tar.gz" --owner=0 --group=0 --sort=name -C target/dist "$name"
python scripts/compiler_wheel.py "$version" "$root" target/dist
rm -r "$root"

# Zig's linker knows the symbols of every glibc, so that this wheel can be for an old one.
# It names its own headers by relative paths, which bindgen cannot follow.
export BINDGEN_EXTRA_CLANG_ARGS="-ffreestanding -idirafter $(cc -print-file-name=include)"
maturin build --release --locked --quiet --zig --compatibility manylinux_2_28 --target-dir target/portable -o target/dist
ls -1 target/dist/*
