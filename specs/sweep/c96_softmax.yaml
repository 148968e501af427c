# A softmax over a channel count that is no power of two.
name: c96_softmax
inputs:
  x: [96, 48, 63, 63]
ops:
  - conv_transpose: {name: up, out_channels: 96, kernel_size: 4, stride: 2, padding: 1}
  - softmax: 1
