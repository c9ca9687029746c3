"""Link a capture of ExecuTorch's runtime to the .pte that it ran: dispatches to nodes, and resources to tensors."""
