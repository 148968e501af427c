# LinkNet decoder block.
name: linknet_up
dtype: float16
inputs:
  x: [16, 128, 64, 128]
  skip: [16, 64, 128, 256]
ops:
  - conv: {name: narrow, out_channels: 32, kernel_size: 1}
  - batch_norm: {name: norm1}
  - relu
  - conv_transpose: {name: up, out_channels: 32, kernel_size: 3, stride: 2, padding: 1, output_padding: 1}
  - batch_norm: {name: norm2}
  - relu
  - conv: {name: widen, out_channels: 64, kernel_size: 1}
  - batch_norm: {name: norm3}
  - relu
  - add: skip
