# ViTDet feature pyramid, the finest level.
name: vitdet_up
dtype: bfloat16
inputs:
  x: [4, 768, 64, 64]
ops:
  - conv_transpose: {name: up1, out_channels: 384, kernel_size: 2, stride: 2}
  - layer_norm: {name: norm, dim: 1}
  - gelu
  - conv_transpose: {name: up2, out_channels: 192, kernel_size: 2, stride: 2}
