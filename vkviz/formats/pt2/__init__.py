"""Programs saved by `torch.export`. No pickle in them is ever loaded, and no text is evaluated."""
