func.func @main() {
  mpi.barrier
  return
}
