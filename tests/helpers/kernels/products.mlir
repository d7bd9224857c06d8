// One product of a 50 by 40 and a 40 by 70 matrix, as people write it.

!a = memref<50x40xf32>
!b = memref<40x70xf32>
!c = memref<50x70xf32>

// It is doubled afterwards.
kernel.func @as_in_c(%a: !a, %b: !b) outs(%c: !c) {
  %zero = arith.constant 0.0 : f32
  affine.for %i = 0 to 50 {
    affine.for %j = 0 to 70 {
      affine.store %zero, %c[%i, %j] : !c
      affine.for %k = 0 to 40 {
        %left = affine.load %a[%i, %k] : !a
        %right = affine.load %b[%k, %j] : !b
        %old = affine.load %c[%i, %j] : !c
        %term = arith.mulf %left, %right : f32
        %new = arith.addf %old, %term : f32
        affine.store %new, %c[%i, %j] : !c
      }
      %sum = affine.load %c[%i, %j] : !c
      %twice = arith.addf %sum, %sum : f32
      affine.store %twice, %c[%i, %j] : !c
    }
  }
  kernel.return
}

// What it reads before the sum is added after it, so its statements cannot be taken apart.
kernel.func @with_an_early_load(%a: !a, %b: !b) outs(%c: !c) {
  %one = arith.constant 1.0 : f32
  affine.parallel (%i, %j) = (0, 0) to (50, 70) {
    affine.store %one, %c[%i, %j] : !c
    %early = affine.load %c[%i, %j] : !c
    affine.for %k = 0 to 40 {
      %left = affine.load %a[%i, %k] : !a
      %right = affine.load %b[%k, %j] : !b
      %old = affine.load %c[%i, %j] : !c
      %term = arith.mulf %left, %right : f32
      %new = arith.addf %old, %term : f32
      affine.store %new, %c[%i, %j] : !c
    }
    %sum = affine.load %c[%i, %j] : !c
    %both = arith.addf %sum, %early : f32
    affine.store %both, %c[%i, %j] : !c
  }
  kernel.return
}

kernel.func @with_scf_reduce(%a: !a, %b: !b) outs(%c: !c) {
  affine.parallel (%i, %j) = (0, 0) to (50, 70) {
    %sum = affine.parallel (%k) = (0) to (40) reduce ("addf") -> f32 {
      %left = affine.load %a[%i, %k] : !a
      %right = affine.load %b[%k, %j] : !b
      %term = arith.mulf %left, %right : f32
      affine.yield %term : f32
    }
    affine.store %sum, %c[%i, %j] : !c
  }
  kernel.return
}

!strip = memref<?x40xf32, strided<[40, 1], offset: ?>>
!panel = memref<40x?xf32, strided<[70, 1], offset: ?>>
!tile = memref<?x?xf32, strided<[70, 1], offset: ?>>

kernel.func @in_uneven_tiles(%a: !a, %b: !b) outs(%c: !c) {
  affine.parallel (%i, %j) = (0, 0) to (50, 70) step (16, 32) {
    %rows = affine.min affine_map<(i) -> (16, 50 - i)>(%i)
    %columns = affine.min affine_map<(j) -> (32, 70 - j)>(%j)
    %strip = memref.subview %a[%i, 0] [%rows, 40] [1, 1] : !a to !strip
    %panel = memref.subview %b[0, %j] [40, %columns] [1, 1] : !b to !panel
    %tile = memref.subview %c[%i, %j] [%rows, %columns] [1, 1] : !c to !tile
    linalg.matmul ins(%strip, %panel : !strip, !panel) outs(%tile : !tile)
  }
  kernel.return
}
