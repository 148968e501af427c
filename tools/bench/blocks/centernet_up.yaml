# CenterNet upsampler, with a filter for each channel.
name: centernet_up
inputs:
  x: [16, 64, 64, 64]
  skip: [16, 64, 128, 128]
ops:
  - conv_transpose: {name: up, out_channels: 64, kernel_size: 4, stride: 2, padding: 1, groups: 64, bias: false}
  - add: skip
