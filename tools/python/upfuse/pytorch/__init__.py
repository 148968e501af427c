"""The translation of PyTorch graphs into specs, for from_torch and the torch.compile backend."""
