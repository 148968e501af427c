# A second input as large as the output.
name: c48_residual
inputs:
  x: [48, 96, 105, 105]
  skip: [48, 48, 210, 210]
ops:
  - conv_transpose: {name: up, out_channels: 48, kernel_size: 3, stride: 2, padding: 1, output_padding: 1}
  - add: skip
  - relu
