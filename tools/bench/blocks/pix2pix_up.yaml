# pix2pix generator: join the skip connection, then upsample.
name: pix2pix_up
inputs:
  x: [8, 128, 64, 64]
  skip: [8, 128, 64, 64]
ops:
  - cat: {inputs: [x, skip], dim: 1}
  - relu
  - conv_transpose: {name: up, out_channels: 64, kernel_size: 4, stride: 2, padding: 1, bias: false}
  - batch_norm: {name: norm}
