# A conda-forge environment with the optional torch-scatter and torch-sparse back ends.
# Their builds need pytorch 2.8, which is why it is pinned here and not in setup.cfg.
# Its CUDA 12 builds have kernels for a V100 (sm_70), which CUDA 13 dropped. Without a GPU, conda takes the CPU build.
name: cocge
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch=2.8
  - cuda-version=12
  - torchvision
  - pytorch_geometric=2.7
  - pytorch_scatter
  - pytorch_sparse
  - timm
  - transformers>=5.0
  - huggingface_hub
  - sentencepiece
  - protobuf
  - safetensors
  - chardet>=7.4.3
  - jinja2
  - lazy-loader
  - numpy
  - onnx
  - onnxruntime
  - onnxscript
  - pandas
  - pillow>=11.3
  - tifffile
  - psutil
  - pydantic
  - pyyaml
  - filelock>=4.0
  - tqdm
  - matplotlib-base
  - pytest
  - pytest-xdist
  - hypothesis
  - pip
