# Demucs decoder layer.
name: demucs_up
inputs:
  x: [4, 96, 27562]
  skip: [4, 96, 27562]
ops:
  - add: skip
  - conv: {name: rewrite, out_channels: 192, kernel_size: 3, padding: 1}
  - glu: 1
  - conv_transpose: {name: up, out_channels: 48, kernel_size: 8, stride: 4}
  - gelu
