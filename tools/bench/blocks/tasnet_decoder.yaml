# Conv-TasNet: mask the features and decode them.
name: tasnet_decoder
inputs:
  x: [8, 512, 8000]
  mask: [8, 512, 8000]
ops:
  - mul: mask
  - conv_transpose: {name: decoder, out_channels: 1, kernel_size: 16, stride: 8, bias: false}
