# pix2pix generator: the last block.
name: pix2pix_last
dtype: float16
inputs:
  x: [16, 64, 128, 128]
  skip: [16, 64, 128, 128]
ops:
  - cat: {inputs: [x, skip], dim: 1}
  - relu
  - conv_transpose: {name: up, out_channels: 3, kernel_size: 4, stride: 2, padding: 1}
  - tanh
