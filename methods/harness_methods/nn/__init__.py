"""Modules shared by BootstrapGAN, GBN and BootstrapNet. All but `config` import torch."""
