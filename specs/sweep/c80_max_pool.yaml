# A pool that keeps a quarter of the deconvolution's output.
name: c80_max_pool
inputs:
  x: [96, 48, 107, 107]
ops:
  - conv_transpose: {name: up, out_channels: 80, kernel_size: 4, stride: 2, padding: 1}
  - relu
  - max_pool: 2
