"""From a photo to the pixels that a backbone sees. An export holds a copy, so nothing here may need PyTorch."""
