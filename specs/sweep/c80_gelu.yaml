# 80 channels, odd input and output sizes.
name: c80_gelu
inputs:
  x: [48, 80, 93, 101]
ops:
  - conv_transpose: {name: up, out_channels: 80, kernel_size: 3, stride: 2, padding: 1}
  - gelu
