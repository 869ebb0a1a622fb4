"""The data types and settings that the packages exchange. This package does not import torch."""
