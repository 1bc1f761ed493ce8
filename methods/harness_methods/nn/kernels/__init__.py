"""The fused operators' CPU and CUDA kernels, their dispatch, and differentiable operations on edges."""
