# FCN-8s: class scores at full size.
name: fcn_up
inputs:
  x: [8, 21, 64, 64]
ops:
  - conv_transpose: {name: up, out_channels: 21, kernel_size: 16, stride: 8, padding: 4, bias: false}
  - log_softmax: 1
