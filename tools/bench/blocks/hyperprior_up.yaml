# Hyperprior image codec: synthesis of the scales.
name: hyperprior_up
inputs:
  x: [4, 192, 32, 48]
ops:
  - conv_transpose: {name: up1, out_channels: 192, kernel_size: 5, stride: 2, padding: 2, output_padding: 1}
  - leaky_relu
  - conv_transpose: {name: up2, out_channels: 288, kernel_size: 5, stride: 2, padding: 2, output_padding: 1}
  - leaky_relu
