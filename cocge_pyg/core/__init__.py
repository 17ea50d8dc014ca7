"""The label space, the graph, feasibility and the protocol, on tensors alone."""
