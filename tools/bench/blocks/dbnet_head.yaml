# DBNet text detector, the probability head.
name: dbnet_head
dtype: float16
layout: channels_last
inputs:
  x: [8, 64, 184, 320]
ops:
  - conv_transpose: {name: up1, out_channels: 64, kernel_size: 2, stride: 2}
  - batch_norm: {name: norm}
  - relu
  - conv_transpose: {name: up2, out_channels: 1, kernel_size: 2, stride: 2}
  - sigmoid
