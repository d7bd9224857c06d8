// Adds the weights of each neuron that spiked to its targets' currents. The synapses are a CSR matrix
// with a row for each source.
kernel.func @propagate(%spikes: memref<?xi1>, %starts: memref<?xi32>, %targets: memref<?xi32>,
                       %weights: memref<?xf32>) outs(%currents: memref<?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %sources = memref.dim %spikes, %c0 : memref<?xi1>
  scf.parallel (%source) = (%c0) to (%sources) step (%c1) {
    %spiked = memref.load %spikes[%source] : memref<?xi1>
    scf.if %spiked {
      %next = arith.addi %source, %c1 : index
      %first = memref.load %starts[%source] : memref<?xi32>
      %last = memref.load %starts[%next] : memref<?xi32>
      %begin = arith.index_cast %first : i32 to index
      %end = arith.index_cast %last : i32 to index
      scf.for %synapse = %begin to %end step %c1 {
        %number = memref.load %targets[%synapse] : memref<?xi32>
        %target = arith.index_cast %number : i32 to index
        %weight = memref.load %weights[%synapse] : memref<?xf32>
        memref.atomic_rmw addf %weight, %currents[%target] : (f32, memref<?xf32>) -> f32
      }
    }
  }
  kernel.return
}
