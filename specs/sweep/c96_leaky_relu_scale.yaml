# 96 channels and a per-channel operand.
name: c96_leaky_relu_scale
inputs:
  x: [64, 96, 75, 75]
params:
  scale: [96, 1, 1]
ops:
  - conv_transpose: {name: up, out_channels: 96, kernel_size: 4, stride: 2, padding: 1}
  - leaky_relu: 0.2
  - mul: scale
