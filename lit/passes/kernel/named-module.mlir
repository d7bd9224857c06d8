// RUN: hlolink-opt %s --kernel-compile | FileCheck %s --implicit-check-not=kernel.func
// CHECK: module @inner
module @inner {
  kernel.func @a() outs() { kernel.return }
  kernel.func @b() outs() { kernel.return }
  kernel.func @c() outs() { kernel.return }
}
kernel.func @k() outs() attributes {my.note = @inner} { kernel.return }
