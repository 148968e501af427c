# 1D, with stride 4 and an odd length.
name: c80_tanh_1d
inputs:
  x: [32, 96, 12001]
ops:
  - conv_transpose: {name: up, out_channels: 80, kernel_size: 8, stride: 4, padding: 2}
  - leaky_relu: 0.1
  - tanh
