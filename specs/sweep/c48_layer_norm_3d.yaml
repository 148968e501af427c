# 3D, with a layer norm over channels.
name: c48_layer_norm_3d
inputs:
  x: [16, 48, 15, 37, 37]
ops:
  - conv_transpose: {name: up, out_channels: 48, kernel_size: 3, stride: 2, padding: 1}
  - layer_norm: 1
