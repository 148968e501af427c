# VQ-VAE decoder, both upsamplers.
name: vqvae_up
inputs:
  x: [64, 128, 32, 32]
ops:
  - relu
  - conv_transpose: {name: up1, out_channels: 64, kernel_size: 4, stride: 2, padding: 1}
  - relu
  - conv_transpose: {name: up2, out_channels: 3, kernel_size: 4, stride: 2, padding: 1}
