# 48 channels, odd input sizes.
name: c48_silu
inputs:
  x: [64, 48, 111, 97]
ops:
  - conv_transpose: {name: up, out_channels: 48, kernel_size: 3, stride: 2, padding: 1, output_padding: 1}
  - silu
