# Doubles an image's height and width. Op names, arguments and defaults are PyTorch's.
name: upsample
inputs:
  x: [2, 16, 24, 24] # batch, channels, height, width
params:
  scale: [16, 1, 1] # a learned tensor that an op names; it broadcasts
ops:
  # Expects the weights up.weight and up.bias.
  - conv_transpose: {name: up, out_channels: 16, kernel_size: 4, stride: 2, padding: 1}
  # Each op takes the previous result. On a GPU these can run inside the deconvolution's kernel.
  - mul: scale
  - silu
  - clamp: {max: 6.0}
