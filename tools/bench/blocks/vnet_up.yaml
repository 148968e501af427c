# V-Net upward transition.
name: vnet_up
dtype: bfloat16
inputs:
  x: [2, 64, 32, 64, 64]
ops:
  - conv_transpose: {name: up, out_channels: 16, kernel_size: 2, stride: 2}
  - batch_norm: {name: norm}
  - elu
