#!/bin/sh
# What the default image adds to python:3.11-slim-bookworm.
# PyTorch's wheels bring their own CUDA libraries, so a GPU needs only the host's driver.
set -eu

# As apt's own user, which a build without root does not have, it could not download.
apt-get -o APT::Sandbox::User=root update
apt-get -o APT::Sandbox::User=root install -y --no-install-recommends \
    ffmpeg g++ git libgomp1 libsndfile1 make p7zip-full procps unzip
rm -rf /var/lib/apt/lists/*

pip install --no-cache-dir \
    albumentations catboost librosa lightgbm nltk opencv-python-headless "pandas>=3" pillow \
    pyarrow pydicom scikit-image scikit-learn timm torch torchvision transformers xgboost
